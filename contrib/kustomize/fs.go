package kustomize

import (
	"cmp"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/pkg/errors"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// readOnly shows an fs.FS to kustomize, with its top at "/". What a build never calls goes to the embedded,
// empty file system.
type readOnly struct {
	filesys.FileSystem
	fsys fs.FS
}

func relative(name string) string {
	return cmp.Or(strings.TrimPrefix(path.Join("/", filepath.ToSlash(name)), "/"), ".")
}

func (r readOnly) stat(name string) (fs.FileInfo, error) {
	if r.fsys == nil {
		return nil, fs.ErrNotExist
	}
	info, err := fs.Stat(r.fsys, relative(name))
	return info, errors.WithStack(err)
}

func (r readOnly) Exists(name string) bool {
	_, err := r.stat(name)
	return err == nil
}

func (r readOnly) IsDir(name string) bool {
	info, err := r.stat(name)
	return err == nil && info.IsDir()
}

func (r readOnly) CleanedAbs(name string) (filesys.ConfirmedDir, string, error) {
	info, err := r.stat(name)
	if err != nil {
		return "", "", err
	}
	abs := filepath.FromSlash(path.Join("/", relative(name)))
	if info.IsDir() {
		return filesys.ConfirmedDir(abs), "", nil
	}
	return filesys.ConfirmedDir(filepath.Dir(abs)), filepath.Base(abs), nil
}

func (r readOnly) ReadFile(name string) ([]byte, error) {
	data, err := fs.ReadFile(r.fsys, relative(name))
	return data, errors.WithStack(err)
}
