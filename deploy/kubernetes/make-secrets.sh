#!/bin/sh
# Prints the Secrets that the kustomization needs, with new random credentials:
#
#     deploy/kubernetes/make-secrets.sh | kubectl create -f -
#
# The authority's key is thrown away, so it can sign nothing else.
set -eu

days=3650
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"

# certify FOLDER NAME EXTENSIONS SIGNER-OPTION...
certify() {
    owner=$1 name=$2 extensions=$3
    shift 3
    mkdir "$owner"
    openssl ecparam -name prime256v1 -genkey -noout -out "$owner/tls.key"
    openssl req -new -key "$owner/tls.key" -subj "/CN=$name" -out request
    printf '%s\n' "$extensions" subjectKeyIdentifier=hash authorityKeyIdentifier=keyid >extensions
    openssl x509 -req -in request -extfile extensions -days $days -out "$owner/tls.crt" \
        -set_serial "0x$(openssl rand -hex 16)" "$@" 2>log || { cat log >&2; exit 1; }
}

certify ca "Moorage CA" "basicConstraints=critical,CA:TRUE
keyUsage=critical,keyCertSign" -signkey ca/tls.key
# localhost is for `kubectl exec` and `kubectl port-forward`.
certify services moorage subjectAltName=DNS:moorage,DNS:localhost -CA ca/tls.crt -CAkey ca/tls.key
certify redis redis subjectAltName=DNS:redis,DNS:localhost -CA ca/tls.crt -CAkey ca/tls.key

password=$(openssl rand -hex 32)
service_token=$(openssl rand -hex 32)
read_token=$(openssl rand -hex 32)
mkdir reader
printf %s "$password" >redis/password
printf 'requirepass %s\n' "$password" >redis/password.conf
printf 'service %s\nread %s\n' "$service_token" "$read_token" >services/tokens
printf %s "$read_token" >reader/token

for secret in services redis reader; do
    cp ca/tls.crt $secret/ca.crt
    printf '%s\n' --- "apiVersion: v1" "kind: Secret" \
        "metadata: {name: $secret, namespace: moorage}" data:
    for file in "$secret"/*; do
        printf '  %s: %s\n' "${file#*/}" "$(openssl base64 -A -in "$file")"
    done
done
