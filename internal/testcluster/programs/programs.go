// Package programs finds the programs that tests run, and installs those that are missing into the user's cache
// folder. It works on Linux, and on macOS for programs that conda-forge or their makers build for it.
package programs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/pkg/errors"
)

const doneMarker = ".installed"

// Spec says where a set of programs comes from. The sources are tried in the order of the fields.
type Spec struct {
	// Name names the set in messages and in the cache folder. It should hold the version.
	Name string
	// Programs are the file names wanted. They all come from one source.
	Programs []string
	// Dirs are folders to look in first. Empty entries are skipped.
	Dirs []string
	// UsePATH allows programs from PATH, whatever their version.
	UsePATH bool
	// Conda holds conda-forge package specs, installed if micromamba is on PATH.
	Conda []string
	// Downloads returns the makers' builds for a system, or none. It is used if micromamba is not.
	Downloads func(goos, goarch string) []Download
	// Build puts the programs in the folder bin by other means. It is used if there is no download.
	Build func(ctx context.Context, bin string) error
	// Fix tells the user what to do if all else fails.
	Fix string
}

// Paths maps a program's name to its file.
type Paths map[string]string

// Find returns the programs of spec, installing them if need be. Several processes may call it at once.
func Find(ctx context.Context, spec Spec) (Paths, error) {
	paths, err := spec.find(ctx)
	if err != nil {
		return nil, errors.Wrapf(err, "cannot get %s. %s\ncause", spec.Name, spec.Fix)
	}
	return paths, nil
}

// Must is Find for a test, which it fails on an error.
func Must(t testing.TB, spec Spec) Paths {
	t.Helper()
	paths, err := Find(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func (s Spec) find(ctx context.Context) (Paths, error) {
	for _, dir := range s.Dirs {
		if paths, err := s.in(dir); dir != "" && err == nil {
			return paths, nil
		}
	}
	if paths, err := s.in(""); s.UsePATH && err == nil {
		return paths, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(cache, "davit")
	sum := sha256.Sum256([]byte(strings.Join(slices.Concat(s.Programs, s.Conda), " ")))
	prefix := filepath.Join(root, fmt.Sprintf("%s-%x", s.Name, sum[:4]))
	if paths, err := s.installed(prefix); err == nil {
		return paths, nil
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return nil, err
	}
	// One lock for all sets, because micromamba's package cache is shared between them.
	unlock, err := lock(ctx, filepath.Join(root, "install.lock"))
	if err != nil {
		return nil, errors.Wrap(err, "waiting for another installation")
	}
	defer unlock()
	if paths, err := s.installed(prefix); err == nil {
		return paths, nil
	}
	if err := s.install(ctx, prefix); err != nil {
		return nil, err
	}
	paths, err := s.in(filepath.Join(prefix, "bin"))
	if err != nil {
		return nil, err
	}
	return paths, os.WriteFile(filepath.Join(prefix, doneMarker), nil, 0o644)
}

// in looks for all programs in dir, or on PATH if dir is empty.
func (s Spec) in(dir string) (Paths, error) {
	paths := Paths{}
	for _, name := range s.Programs {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if paths[name], err = filepath.Abs(path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (s Spec) installed(prefix string) (Paths, error) {
	if _, err := os.Stat(filepath.Join(prefix, doneMarker)); err != nil {
		return nil, err
	}
	return s.in(filepath.Join(prefix, "bin"))
}

// install works in place, not by renaming, because conda packages record their prefix.
func (s Spec) install(ctx context.Context, prefix string) error {
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	if micromamba, err := exec.LookPath("micromamba"); err == nil && len(s.Conda) > 0 {
		args := append([]string{"create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "--override-channels"}, s.Conda...)
		out, err := exec.CommandContext(ctx, micromamba, args...).CombinedOutput()
		return errors.Wrapf(err, "micromamba %s\n%s", strings.Join(args, " "), out)
	}
	var downloads []Download
	if s.Downloads != nil {
		downloads = s.Downloads(runtime.GOOS, runtime.GOARCH)
	}
	if len(downloads) == 0 && s.Build != nil {
		return s.Build(ctx, filepath.Join(prefix, "bin"))
	}
	if len(downloads) == 0 {
		return errors.Errorf("it is not installed, and there is no way to install it on %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	for _, d := range downloads {
		if err := d.fetch(ctx, filepath.Join(prefix, "bin"), s.Programs); err != nil {
			return errors.Wrapf(err, "downloading %s", d.URL)
		}
	}
	return nil
}
