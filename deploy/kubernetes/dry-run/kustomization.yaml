# Moorage, following the cluster without the right to change it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: {kind: Deployment, name: bridge}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --dry-run}
