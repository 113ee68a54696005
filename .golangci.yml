version: "2"

run:
  relative-path-mode: gitroot

linters:
  default: standard
  disable: [govet] # go vet runs by itself
  enable: [bodyclose, depguard, errorlint, forbidigo, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: unused-parameter
        - name: var-naming
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print.*|print|println|log\.(Print|Fatal|Panic).*|os\.Exit)$
          msg: a library neither prints nor exits
    # The import order of docs/architecture.md: a package imports only from the rows above its own.
    depguard:
      rules:
        kube-storage:
          files: ["${base-path}/kube/*.go", "${base-path}/storage/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/kube
            - pkg: github.com/davit/davit/storage
            - pkg: github.com/davit/davit/manifest
            - pkg: github.com/davit/davit/wait
            - pkg: github.com/davit/davit/release
            - pkg: github.com/davit/davit/internal/record
            - pkg: github.com/davit/davit/internal/object
            - pkg: github.com/davit/davit/internal/apiserver
            - pkg: github.com/davit/davit/internal/opt
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        manifest-wait:
          files: ["${base-path}/manifest/*.go", "${base-path}/wait/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/manifest
            - pkg: github.com/davit/davit/wait
            - pkg: github.com/davit/davit/release
            - pkg: github.com/davit/davit/internal/record
            - pkg: github.com/davit/davit/internal/object
            - pkg: github.com/davit/davit/internal/apiserver
            - pkg: github.com/davit/davit/internal/opt
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        release:
          files: ["${base-path}/release/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/record
            - pkg: github.com/davit/davit/internal/object
            - pkg: github.com/davit/davit/internal/apiserver
            - pkg: github.com/davit/davit/internal/opt
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        record:
          files: ["${base-path}/internal/record/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/object
            - pkg: github.com/davit/davit/internal/apiserver
            - pkg: github.com/davit/davit/internal/opt
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        object:
          files: ["${base-path}/internal/object/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/apiserver
            - pkg: github.com/davit/davit/internal/opt
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
            - pkg: k8s.io/client-go
        apiserver:
          files: ["${base-path}/internal/apiserver/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/opt
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
            - pkg: github.com/davit/davit/internal/record
        opt:
          files: ["${base-path}/internal/opt/*.go", "${base-path}/internal/podlog/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/session
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        session:
          files: ["${base-path}/internal/session/*.go", "${base-path}/internal/saved/*.go", "${base-path}/planfile/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
            - pkg: github.com/davit/davit/internal/object
        hold-data-pack:
          files: ["${base-path}/internal/hold/*.go", "${base-path}/internal/data/*.go", "${base-path}/internal/pack/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/plan
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        only-backup-volume-links-these:
          files: ["$all", "!**/backup/volume/*.go", "!**/internal/pack/*.go", "!**/contrib/**", "!**/bench/**", "!**/examples/**", "!$test"]
          deny:
            - pkg: github.com/davit/davit/backup/volume
            - pkg: github.com/davit/davit/internal/pack
            - pkg: k8s.io/client-go/tools/remotecommand
            - pkg: github.com/restic/chunker
            - pkg: github.com/klauspost/compress
        plan:
          files: ["${base-path}/internal/plan/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        engine-restore:
          files: ["${base-path}/internal/engine/*.go", "${base-path}/internal/restore/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/internal/engine
            - pkg: github.com/davit/davit/internal/restore
            - pkg: github.com/davit/davit$
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        davit:
          files: ["${base-path}/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        install-operator-rollback-backup:
          files: ["${base-path}/install/*.go", "${base-path}/install/operator/*.go", "${base-path}/rollback/*.go", "${base-path}/backup/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/install
            - pkg: github.com/davit/davit/rollback
            - pkg: github.com/davit/davit/backup
            - pkg: github.com/davit/davit/upgrade
        upgrade:
          files: ["${base-path}/upgrade/*.go", "!$test"]
          deny:
            - pkg: github.com/davit/davit/stack
            - pkg: github.com/davit/davit/examples
        diagnose-davittest:
          files: ["$all", "!$test", "!${base-path}/contrib/**", "!${base-path}/examples/**"]
          deny:
            - pkg: github.com/davit/davit/diagnose
            - pkg: github.com/davit/davit/davittest
        public-api-only:
          files: ["${base-path}/examples/**", "${base-path}/contrib/**", "${base-path}/bench/**"]
          list-mode: lax
          allow: [github.com/davit/davit/internal/testcluster]
          deny:
            - pkg: github.com/davit/davit/internal
  exclusions:
    presets: [std-error-handling]
    rules:
      # Not anchored at the root: a result cached from another checkout comes with that checkout's path.
      - path: (_test\.go$|(^|/)(examples|bench|contrib/cmd)/)
        linters: [forbidigo]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
