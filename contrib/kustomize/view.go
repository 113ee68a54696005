package kustomize

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/davit/davit/manifest"
)

// maxFileBytes is the limit of manifest.ParseValues, which checks the YAML.
const maxFileBytes = 16 << 20

// view is the file system as one build sees it. Kustomize has no hooks, so this is where a build is cancelled,
// its input checked, and its kustomizations made to record origins and to print no warnings.
type view struct {
	filesys.FileSystem
	root, name string
	cancelled  func() error

	// yamlFiles are the resources and patches. Other files, a generator's input say, are passed on untouched.
	yamlFiles map[string]bool
	// components are the kustomizations that exist only in this view, by folder.
	components map[string][]byte

	keepOrigins, customSchema bool
	secrets, warnings         []string
	// problem is the first fault found here. Kustomize would bury or ignore it.
	problem error
}

func newView(files filesys.FileSystem, root, name string, cancelled func() error) *view {
	return &view{
		FileSystem: files, root: root, name: name, cancelled: cancelled,
		yamlFiles: map[string]bool{}, components: map[string][]byte{},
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
	if err := v.cancelled(); err != nil {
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
	if err != nil || (!v.yamlFiles[actual] && !isKustomization(actual)) {
		return data, errors.WithStack(err)
	}
	// Kustomize sets no limit on aliases, and its syntax errors count lines from the start of the document.
	if _, err := manifest.ParseValues(v.display(actual), data); err != nil {
		return nil, v.fail(err)
	}
	// It also splits documents before it decodes them, and so would lose all but the first of a UTF-16 file.
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, v.fail(v.invalid(actual, err))
	}
	if v.yamlFiles[actual] {
		return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
	}
	if data, err = v.rewrite(actual, data); err != nil {
		return nil, v.fail(v.invalid(actual, err))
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
		warning := v.display(file) + ": " + strings.TrimPrefix(message, "# Warning: ")
		if !slices.Contains(v.warnings, warning) {
			v.warnings = append(v.warnings, warning)
		}
	}
	k.FixKustomization()
	if err := k.CheckEmpty(); err != nil {
		return nil, errors.WithStack(err)
	}
	dir := filepath.Dir(file)
	v.note(dir, &k)
	if dir == v.root {
		if v.keepOrigins = slices.Contains(k.BuildMetadata, types.OriginAnnotations); !v.keepOrigins {
			k.BuildMetadata = append(k.BuildMetadata, types.OriginAnnotations)
		}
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

// note records what later steps need to know about the kustomization in dir.
func (v *view) note(dir string, k *types.Kustomization) {
	v.customSchema = v.customSchema || len(k.OpenAPI) > 0
	files := slices.Clone(k.Resources)
	for _, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // users' files still have it
		files = append(files, string(patch))
	}
	// A patch with a target may be a list of operations.
	for _, patch := range k.Patches {
		if patch.Target == nil {
			files = append(files, patch.Path)
		}
	}
	for _, file := range files {
		if parent, base, err := v.FileSystem.CleanedAbs(filepath.Join(dir, file)); err == nil && base != "" {
			v.yamlFiles[parent.Join(base)] = true
		}
	}
	for _, generator := range k.SecretGenerator {
		v.secrets = append(v.secrets, generator.LiteralSources...)
	}
}

// display returns a file's path as the caller would write it.
func (v *view) display(file string) string {
	if rel, err := filepath.Rel(v.root, file); err == nil {
		return filepath.Join(v.name, rel)
	}
	return file
}

func (v *view) invalid(file string, err error) error {
	return &manifest.Error{Origin: manifest.Origin{File: v.display(file)}, Err: err}
}

func (v *view) fail(err error) error {
	if v.problem == nil {
		v.problem = err
	}
	return err
}

// redact takes out of kustomize's message the input that it quotes, which may be secret, and the added components.
func (v *view) redact(message string) string {
	for _, quoted := range []string{
		"(?s)(with config: )`\n.*\n`", `(\[patch: )"(?:[^"\\]|\\.)*"`, `(?s)(invalid utf8 bytes).*`,
		`(?s)(is not a valid key name).*`, `(?s)(node contents:).*`, "(cannot unmarshal !!\\w+ )`[^`]*`",
	} {
		message = regexp.MustCompile(quoted).ReplaceAllString(message, "$1(hidden)")
	}
	slices.SortFunc(v.secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range v.secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "(hidden)")
		}
	}
	separator := string(filepath.Separator)
	return strings.NewReplacer(separator+mergeComponent, "", separator+jsonComponent, "").Replace(message)
}
