# Builds the release archives and the .deb into dist/:
#   goreleaser release --config .ci/goreleaser.yaml --snapshot --clean
version: 2
project_name: ciresk

before:
  hooks:
    - sh -c 'mkdir -p .completions && for shell in bash zsh fish; do go run ./cmd/ciresk completion $shell >.completions/ciresk.$shell; done'

builds:
  - main: ./cmd/ciresk
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    tags: [grpcnotrace, urfave_cli_no_docs]
    ldflags: ["-s -w -X main.version={{.Version}}"]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - README.md
      - CHANGELOG.md
      - docs/**
      - third_party/NOTICES.txt
      - {src: .completions/*, dst: completions}

nfpms:
  - formats: [deb]
    maintainer: Ciresk CI maintainers
    description: Continuous integration for coding agents, and a remote cache and executor for Bazel
    section: devel
    dependencies: [git, bash]
    recommends: [ca-certificates]
    contents:
      - {src: .completions/ciresk.bash, dst: /usr/share/bash-completion/completions/ciresk}
      - {src: .completions/ciresk.zsh, dst: /usr/share/zsh/vendor-completions/_ciresk}
      - {src: .completions/ciresk.fish, dst: /usr/share/fish/vendor_completions.d/ciresk.fish}
      - {src: README.md, dst: /usr/share/doc/ciresk/README.md}
      - {src: docs, dst: /usr/share/doc/ciresk/docs, type: tree}
      - {src: third_party/NOTICES.txt, dst: /usr/share/doc/ciresk/third_party/NOTICES.txt}

checksum:
  name_template: checksums.txt
changelog:
  disable: true
