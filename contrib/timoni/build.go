package timoni

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"cuelang.org/go/cue"
	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/cuecontext"
	"cuelang.org/go/cue/load"
	"cuelang.org/go/cue/token"
	"cuelang.org/go/mod/modfile"
	"cuelang.org/go/mod/module"
	"github.com/pkg/errors"

	"github.com/davit/davit/manifest"
)

const (
	mainPackage = "main"
	apiVersion  = "v1alpha1"
	// offlineKubeVersion is what a module is told when there is no cluster to ask.
	offlineKubeVersion = "1.36.0"
	// generatedFile holds the merged values. It is not the module's, so errors do not point into it.
	generatedFile = "davit.generated.cue"
	// Timoni provides these names to every module. Health checks are not evaluated, so any shape will do.
	reservedNames = "#HealthCheck: {...}\n#HealthCheckForCondition: {...}\n"
)

func build(m *contents, pkg string, in manifest.Input) (_ *manifest.Bundle, err error) {
	given := manifest.MergeValues(in.Values)
	hide := hiding(given)
	defer func() {
		if r := recover(); r != nil {
			err = errors.New("CUE failed on the module: " + hide(fmt.Sprint(r)))
		}
	}()
	// A cue.Context keeps all that it has built and is not for concurrent use, so each rendering has its own.
	cc := cuecontext.New()
	root, name, err := instantiate(cc, m, pkg, in, given)
	if err != nil {
		return nil, describe(err, hide)
	}
	if err := check(root); err != nil {
		return nil, describe(err, hide)
	}
	bundle := &manifest.Bundle{Info: manifest.Info{Name: name, Version: m.version, Digest: m.digest}}
	if err := addStages(bundle, root); err != nil {
		return nil, describe(err, hide)
	}
	// The instance's config has the schema's defaults, and is concrete where values still lacks the name.
	config, err := export(root.LookupPath(cue.ParsePath("timoni.instance.config")))
	if bundle.Values, _ = config.(manifest.Values); err != nil || bundle.Values == nil {
		bundle.Values = given
	}
	return bundle, nil
}

// instantiate loads the package with the values and tags in place, and returns it with the module's name.
func instantiate(cc *cue.Context, m *contents, pkg string, in manifest.Input, given manifest.Values) (cue.Value, string, error) {
	dir := "."
	if pkg != mainPackage {
		dir = pkg
	}
	valuesFile := path.Join(dir, "values.cue")
	if _, ok := m.files[valuesFile]; !ok {
		return cue.Value{}, "", errors.Errorf("no package %s: the module has no %s", pkg, valuesFile)
	}
	files := map[string]load.Source{}
	for name, data := range m.files {
		files[mounted(name)] = load.FromBytes(data)
	}
	generated := "package " + pkg + "\n" + reservedNames
	if len(given) > 0 {
		// Unifying cannot override, so the module's values.cue gives way to a merged one.
		defaults, err := valuesIn(cc, valuesFile, m.files[valuesFile])
		if err != nil {
			return cue.Value{}, "", err
		}
		merged, err := overlay(defaults, given)
		if err != nil {
			return cue.Value{}, "", err
		}
		generated += "values: " + merged + "\n"
		delete(files, mounted(valuesFile))
	}
	files[mounted(path.Join(dir, generatedFile))] = load.FromString(generated)

	constant := func(s string) load.TagVar {
		return load.TagVar{Func: func() (ast.Expr, error) { return ast.NewString(s), nil }}
	}
	instance := load.Instances([]string{"."}, &load.Config{
		Overlay:             files,
		ModuleRoot:          mounted("."),
		Dir:                 mounted(dir),
		Package:             pkg,
		AcceptLegacyModules: true,
		Registry:            noRegistry{},
		Env:                 []string{},
		Tags:                []string{"name=" + in.Name, "namespace=" + in.Namespace},
		TagVars: map[string]load.TagVar{
			"moduleVersion": constant(m.version),
			"kubeVersion":   constant(cmp.Or(strings.TrimPrefix(in.ServerVersion, "v"), offlineKubeVersion)),
		},
	})[0]
	if instance.Err != nil {
		return cue.Value{}, "", instance.Err
	}
	name, _, _ := strings.Cut(instance.Module, "@")
	root := cc.BuildInstance(instance)
	if root.Err() != nil {
		// Validate reports every fault, where Err has only the first.
		return root, name, cmp.Or(root.Validate(), root.Err())
	}
	return root, name, nil
}

// mounted returns the path at which CUE sees a file of the module. Nothing is there on disk. The files are
// an overlay, and not an fs.FS, because from one of those CUE's loader cannot import what is under cue.mod.
func mounted(name string) string {
	root, _ := filepath.Abs(string(filepath.Separator))
	return filepath.Join(root, ".davit-module", name)
}

// unmounted makes the paths in text relative to the module.
func unmounted(text string) string {
	return strings.ReplaceAll(text, mounted(".")+string(filepath.Separator), "")
}

// originAt returns a position as the module's author knows it.
func originAt(pos token.Pos) manifest.Origin {
	return manifest.Origin{File: filepath.ToSlash(unmounted(pos.Filename())), Line: pos.Line()}
}

// check holds the module to the format: a known version, and an instance and apply sets with nothing left open.
func check(root cue.Value) error {
	for _, field := range []string{"timoni.apiVersion", "timoni.instance", "timoni.apply"} {
		value := root.LookupPath(cue.ParsePath(field))
		if !value.Exists() {
			return errors.Errorf("not a Timoni module: it does not define %s", field)
		}
		if err := value.Validate(cue.Concrete(true), cue.Final()); err != nil {
			return err
		}
	}
	version := root.LookupPath(cue.ParsePath("timoni.apiVersion"))
	if text, _ := version.String(); text != apiVersion {
		return errors.Errorf("%s: timoni.apiVersion is %v: want %q", originOf(version), version, apiVersion)
	}
	return nil
}

// noRegistry keeps CUE off the network. Modules carry what they import, in cue.mod.
type noRegistry struct{}

func notVendored(name string) error {
	return errors.Errorf("%s is not in the module: vendor it under cue.mod/pkg, because no CUE registry is used", name)
}

func (noRegistry) ModFile(_ context.Context, m module.Version) (*modfile.File, error) {
	return nil, notVendored(m.String())
}

func (noRegistry) Fetch(_ context.Context, m module.Version) (module.SourceLoc, error) {
	return module.SourceLoc{}, notVendored(m.String())
}

func (noRegistry) ModuleVersions(_ context.Context, name string) ([]string, error) {
	return nil, notVendored(name)
}
