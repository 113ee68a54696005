// Package timoni deploys Timoni modules with davit. It builds them with CUE's own library, from a folder or
// an OCI registry, and needs neither the timoni nor the cue command.
//
// A module's apply sets become stages, and its action.timoni.sh annotations are honoured. [LoadBundle] reads a
// bundle as a stack.
package timoni

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/hide"
	"github.com/davit/davit/contrib/internal/oci"
	"github.com/davit/davit/contrib/internal/once"
	"github.com/davit/davit/manifest"
)

const (
	moduleFile   = "cue.mod/module.cue"
	develVersion = "0.0.0-devel"
)

// Module returns the module at location: a folder, or oci://HOST/NAME[:TAG][@DIGEST]. The module is read at
// the first rendering and then kept, so a tag resolves once. To pick up a newer module, call Module again.
func Module(location string, opts ...Option) manifest.Source {
	return newSource(hide.Login(location), opts, func(ctx context.Context, o options) (*contents, error) {
		if strings.HasPrefix(location, oci.Scheme) {
			return pull(ctx, location, o)
		}
		dir := strings.TrimPrefix(location, "file://")
		if _, err := os.Stat(dir); err != nil {
			return nil, errors.Unwrap(err) // without the path, which may be a mistyped URL with a password
		}
		return readFolder(os.DirFS(dir), ".", o)
	})
}

// FS returns the module in the folder dir of fsys.
func FS(fsys fs.FS, dir string, opts ...Option) manifest.Source {
	return newSource(dir, opts, func(_ context.Context, o options) (*contents, error) {
		if fsys == nil {
			return nil, invalid(errors.New("the file system is nil"))
		}
		return readFolder(fsys, dir, o)
	})
}

// Detect reports whether path is a module: a folder with a cue.mod folder, and a timoni.cue in it or in
// one of its packages.
func Detect(path string) bool {
	if _, err := os.Stat(filepath.Join(path, moduleFile)); err != nil {
		return false
	}
	return slices.ContainsFunc([]string{"timoni.cue", "*/timoni.cue"}, func(pattern string) bool {
		found, _ := fs.Glob(os.DirFS(path), pattern)
		return len(found) > 0
	})
}

// contents is a module as it was published. Renderings share it and never change it.
type contents struct {
	files                     archive.Files
	version, digest, verified string
}

func newSource(name string, opts []Option, read func(context.Context, options) (*contents, error)) manifest.Source {
	o := collect(opts)
	var kept once.Value[*contents]
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		module, err := kept.Get(ctx, func(ctx context.Context) (*contents, error) { return read(ctx, o) })
		if err != nil {
			return nil, errors.Wrapf(err, "module %s", name)
		}
		bundle, err := render(ctx, module, in, o)
		return bundle, errors.Wrapf(err, "module %s", name)
	})
}

func readFolder(fsys fs.FS, dir string, o options) (*contents, error) {
	if o.cosign != nil {
		return nil, invalid(oci.ErrNotPulled)
	}
	if o.digest != "" {
		return nil, invalid(errors.New("a folder has no digest to check"))
	}
	if _, err := fs.Stat(fsys, path.Join(dir, moduleFile)); err != nil {
		return nil, invalid(errors.Wrap(err, "not a module"))
	}
	files, err := new(archive.Reader).Folder(fsys, dir, func(_ string, info fs.FileInfo) bool { return info.Name() == ".git" })
	if o.version == latest {
		o.version = ""
	}
	return &contents{files: files, version: cmp.Or(o.version, develVersion)}, err
}

// invalid marks a fault in the module or its values, as opposed to one in reaching it.
func invalid(err error) error {
	if err == nil || errors.Is(err, manifest.ErrInvalid) {
		return err
	}
	return &manifest.Error{Err: err}
}
