import importlib
import subprocess
import sys

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from tests.support.programs import ROOT


def without_json_names(messages):
    """protoc adds them to a descriptor set, but not to generated code."""
    for message in messages:
        for field in message.field:
            field.ClearField("json_name")
        without_json_names(message.nested_type)


def test_the_generated_code_matches_the_protos(tmp_path):
    protos = sorted((ROOT / "protos").rglob("*.proto"))
    output = tmp_path / "descriptors"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}"]
    subprocess.run([*protoc, f"--descriptor_set_out={output}", *protos], check=True)
    files = FileDescriptorSet.FromString(output.read_bytes()).file
    assert len(files) == len(protos) > 0

    for written in files:
        module = written.name.removesuffix(".proto").replace("/", ".") + "_pb2"
        descriptor = importlib.import_module(module).DESCRIPTOR
        generated = FileDescriptorProto.FromString(descriptor.serialized_pb)
        without_json_names([*written.message_type, *generated.message_type])
        assert generated == written, f"{written.name} has changed; run `make protos`"

        stubs = importlib.import_module(f"{module}_grpc")
        for service in written.service:
            servicer = getattr(stubs, f"{service.name}Servicer")
            methods = {name for name in vars(servicer) if not name.startswith("_")}
            assert methods == {method.name for method in service.method}
