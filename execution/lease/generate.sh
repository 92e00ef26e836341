#!/bin/sh
# Regenerates the Go code of the .proto files here. Needs protoc.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
GOBIN=$tmp go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
GOBIN=$tmp go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# REAPI's imports ship as Go code only, so their descriptors come from there.
cat >"$tmp/main.go" <<'GO'
package main

import (
	"os"

	_ "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

func main() {
	var set descriptorpb.FileDescriptorSet
	protoregistry.GlobalFiles.RangeFiles(func(f protoreflect.FileDescriptor) bool {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(f))
		return true
	})
	data, _ := proto.Marshal(&set)
	os.Stdout.Write(data)
}
GO
go run "$tmp/main.go" >"$tmp/imports.pb"
cd ../..
PATH=$tmp:$PATH protoc --descriptor_set_in="$tmp/imports.pb" -I . \
  --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. execution/lease/*.proto
