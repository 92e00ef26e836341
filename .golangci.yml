version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - usetesting
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      os-mkdir-temp: false # Unix sockets need shorter paths than t.TempDir gives.
      os-setenv: false
      context-background: false # t.Context has ended by the time a cleanup runs.
    depguard:
      rules:
        cas:
          files: ["${base-path}/cas/**", "!$test"]
          list-mode: lax
          allow: [github.com/ciresk/ciresk/cas]
          deny: [{pkg: github.com/ciresk/ciresk, desc: cas imports none of ours}]
        execution:
          files: ["${base-path}/execution/**", "!$test"]
          list-mode: lax
          allow: [github.com/ciresk/ciresk/cas, github.com/ciresk/ciresk/execution]
          deny: [{pkg: github.com/ciresk/ciresk, desc: execution imports only cas}]
        worker:
          files: ["${base-path}/worker/**", "!$test"]
          list-mode: lax
          allow: [github.com/ciresk/ciresk/cas, github.com/ciresk/ciresk/execution/lease, github.com/ciresk/ciresk/worker]
          deny: [{pkg: github.com/ciresk/ciresk, desc: worker imports only cas and the lease protocol}]
        manifest:
          files: ["${base-path}/manifest/**", "!$test"]
          list-mode: lax
          allow: [github.com/ciresk/ciresk/manifest]
          deny: [{pkg: github.com/ciresk/ciresk, desc: manifest imports none of ours}]
        frontend:
          files: ["${base-path}/frontend/**", "!$test"]
          deny:
            - {pkg: github.com/ciresk/ciresk/worker, desc: the frontend reaches workers through execution}
            - {pkg: github.com/ciresk/ciresk/cmd, desc: cmd wires the frontend}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ciresk/ciresk]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
