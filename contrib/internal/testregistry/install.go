package testregistry

import (
	"context"
	stderrors "errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/testcluster/programs"
)

const programName = "docker-registry"

func spec() programs.Spec {
	return programs.Spec{
		Name: "registry", Programs: []string{programName}, UsePATH: true,
		Build: func(ctx context.Context, bin string) error {
			if err := os.MkdirAll(bin, 0o755); err != nil {
				return err
			}
			debian := unpackDebian(ctx, bin)
			if debian == nil {
				return nil
			}
			if err := buildFromSource(ctx, bin); err != nil {
				return stderrors.Join(debian, err)
			}
			return nil
		},
		Fix: "Install Debian's docker-registry, or put the distribution project's registry on PATH under that name.",
	}
}

// unpackDebian takes the program out of the system's package. With package lists of its own, that needs no root.
func unpackDebian(ctx context.Context, bin string) error {
	work := filepath.Join(bin, "work")
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.MkdirAll(filepath.Join(work, "lists", "partial"), 0o755); err != nil {
		return err
	}
	const script = `apt="apt-get -q -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o APT::Sandbox::User=$(id -un)"
		$apt update && $apt download docker-registry && dpkg-deb -x docker-registry_*.deb . && mv usr/bin/docker-registry ..`
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Dir = work
	out, err := cmd.CombinedOutput()
	return errors.Wrapf(err, "unpacking the Debian package:\n%s", out)
}

func buildFromSource(ctx context.Context, bin string) error {
	cmd := exec.CommandContext(ctx, "go", "install", "github.com/distribution/distribution/v3/cmd/registry@v3.0.0")
	cmd.Env = append(os.Environ(), "GOBIN="+bin, "GOFLAGS=")
	if out, err := cmd.CombinedOutput(); err != nil {
		return errors.Wrapf(err, "building it from source:\n%s", out)
	}
	return os.Rename(filepath.Join(bin, "registry"), filepath.Join(bin, programName))
}
