package kustomize

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/davit/davit/contrib/internal/input"
)

// view is the file system as one build sees it. Kustomize has no hooks, so this is where a build is cancelled,
// its input checked, and its kustomizations made to record origins and to print no warnings.
type view struct {
	filesys.FileSystem
	root, name string
	cancelled  func() error

	// roles say what the kustomizations use each file for.
	roles map[string]role
	// budget, kustomizations and documents count each time that a file is read.
	budget                    input.Budget
	kustomizations, documents int
	// components are the kustomizations that exist only in this view, by folder.
	components map[string][]byte
	vars       vars

	keepOrigins, customSchema bool
	secrets, warnings         []string
	// problem is the first fault found here. Kustomize would bury or ignore it.
	problem error
}

func newView(files filesys.FileSystem, root, name string, cancelled func() error) *view {
	return &view{
		FileSystem: files, root: root, name: name, cancelled: cancelled,
		budget: input.Budget{MaxBytes: maxBuildBytes, MaxValues: maxValues},
		roles:  map[string]role{}, components: map[string][]byte{},
	}
}

// component returns the added component that name lies in, if any, and the real file that it stands for.
// A component shows the files of its parent folder, so that paths in it keep their meaning.
func (v *view) component(name string) (dir, actual string) {
	for dir := range v.components {
		if rest, ok := strings.CutPrefix(name, dir); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
			return dir, filepath.Join(filepath.Dir(dir), rest)
		}
	}
	return "", name
}

func (v *view) CleanedAbs(name string) (filesys.ConfirmedDir, string, error) {
	component, actual := v.component(name)
	if component != "" && name == filepath.Join(component, componentFile) {
		return filesys.ConfirmedDir(component), componentFile, nil
	}
	dir, file, err := v.FileSystem.CleanedAbs(actual)
	if parent := filepath.Dir(component); err == nil && component != "" && dir.HasPrefix(filesys.ConfirmedDir(parent)) {
		dir = filesys.ConfirmedDir(filepath.Join(component, strings.TrimPrefix(dir.String(), parent)))
	}
	return dir, file, errors.WithStack(err)
}

func (v *view) ReadFile(name string) ([]byte, error) {
	if err := cmp.Or(v.cancelled(), v.problem); err != nil {
		return nil, err
	}
	component, actual := v.component(name)
	if component != "" && filepath.Dir(name) == component && isKustomization(name) {
		if filepath.Base(name) != componentFile {
			return nil, fs.ErrNotExist
		}
		return v.components[component], nil
	}
	if size(v.FileSystem, actual) > maxFileBytes {
		return nil, v.fail(v.invalid(actual, errors.Errorf("the file is over the limit of %d MiB: split it", maxFileBytes>>20)))
	}
	data, err := v.FileSystem.ReadFile(actual)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	if data, err = v.check(actual, data); err != nil {
		return nil, v.fail(err)
	}
	return data, nil
}

// size returns a file's size, or 0 if it is unknown.
func size(files filesys.FileSystem, name string) int64 {
	stat := os.Stat
	if r, ok := files.(readOnly); ok {
		stat = r.stat
	}
	info, err := stat(name)
	if err != nil {
		return 0
	}
	return info.Size()
}

func (v *view) rewrite(file string, data []byte) ([]byte, error) {
	var k types.Kustomization
	if err := k.Unmarshal(data); err != nil {
		return nil, errors.WithStack(err)
	}
	for _, message := range *k.CheckDeprecatedFields() {
		v.warn(file, strings.TrimPrefix(message, "# Warning: "))
	}
	k.FixKustomization()
	// Kustomize drops this prefix too, but logs that it does.
	for _, paths := range [][]string{k.Resources, k.Components, k.Generators, k.Transformers, k.Validators} {
		for i, path := range paths {
			if strings.HasPrefix(strings.ToLower(path), "git::") {
				paths[i] = path[len("git::"):]
				v.warn(file, "the prefix git:: of a URL is deprecated and has no effect: remove it")
			}
		}
	}
	if err := k.CheckEmpty(); err != nil {
		return nil, errors.WithStack(err)
	}
	dir := filepath.Dir(file)
	if err := v.note(dir, &k); err != nil {
		return nil, err
	}
	if err := v.vars.take(file, &k); err != nil {
		return nil, err
	}
	asked := slices.Contains(k.BuildMetadata, types.OriginAnnotations)
	if dir == v.root {
		v.keepOrigins = asked
	}
	// Only the root's setting counts. In the others it keeps `resources: []`, which JSON leaves out, from being empty.
	if !asked {
		k.BuildMetadata = append(k.BuildMetadata, types.OriginAnnotations)
	}
	for name, component := range modernise(&k) {
		data, err := json.Marshal(component)
		if err != nil {
			return nil, errors.WithStack(err)
		}
		v.components[filepath.Join(dir, name)] = data
	}
	data, err := json.Marshal(k)
	return data, errors.WithStack(err)
}

// display returns a file's path as the caller would write it.
func (v *view) display(file string) string {
	if rel, err := filepath.Rel(v.root, file); err == nil {
		return filepath.Join(v.name, rel)
	}
	return file
}

func (v *view) invalid(file string, err error) error {
	return input.Error(v.display(file), 0, err)
}

func (v *view) warn(file, text string) {
	if text = v.display(file) + ": " + text; !slices.Contains(v.warnings, text) {
		v.warnings = append(v.warnings, text)
	}
}

func (v *view) fail(err error) error {
	if v.problem == nil {
		v.problem = err
	}
	return err
}
