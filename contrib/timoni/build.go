package timoni

import (
	"cmp"
	"context"
	"encoding/json"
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

	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/child"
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

// cueStack bounds the stack of an evaluation in a child process.
const cueStack = 128 << 20

func init() {
	building().Serve()
	parsing().Serve()
	bundling().Serve()
}

type parent = child.Parent[child.Nothing, child.Nothing]

func building() child.Job[request, built, child.Nothing, child.Nothing] {
	return child.Job[request, built, child.Nothing, child.Nothing]{Name: "davit: building a module", Stack: cueStack, Do: build}
}

// request is a module and a manifest.Input, in a form that can be sent to a child process.
type request struct {
	Files                          archive.Files
	Version, Package               string
	Name, Namespace, ServerVersion string
	Values                         manifest.Values
}

// built is all that is taken from an evaluated module.
type built struct {
	Name   string
	Sets   []applySet
	Checks []healthCheck
	// Config is nil if the instance has none that is concrete.
	Config manifest.Values
}

func render(ctx context.Context, m *contents, in manifest.Input, o options) (*manifest.Bundle, error) {
	if _, err := json.Marshal(in.Values); err != nil {
		return nil, invalid(errors.Wrap(err, "values"))
	}
	b, err := building().Run(ctx, o.limits, request{
		Files: m.files, Version: m.version, Package: cmp.Or(o.pkg, mainPackage),
		Name: in.Name, Namespace: in.Namespace, ServerVersion: in.ServerVersion, Values: in.TypedValues(),
	}, nil)
	if err != nil {
		return nil, err
	}
	if b.Config == nil {
		b.Config = in.Values
	}
	bundle := &manifest.Bundle{Info: manifest.Info{Name: b.Name, Version: m.version, Digest: m.digest, Verified: m.verified}, Values: manifest.MergeValues(b.Config)}
	if err := addStages(ctx, bundle, b); err != nil {
		return nil, err
	}
	return bundle, nil
}

func build(_ context.Context, req request, _ parent) (out built, err error) {
	hide := hiding(req.Values)
	defer func() {
		if r := recover(); r != nil {
			err = invalid(errors.New("CUE failed on the module: " + hide(fmt.Sprint(r))))
		}
	}()
	var root cue.Value
	var floats wholeFloats
	for again := true; again; again = floats.learn(err) {
		// A cue.Context keeps all that it has built and is not for concurrent use, so each evaluation has its own.
		if root, out.Name, err = instantiate(cuecontext.New(), req, floats.spell(req.Values)); err == nil {
			err = check(root)
		}
	}
	if err == nil {
		out.Sets, err = applySets(root)
	}
	if err != nil {
		return out, invalid(describe(err, hide))
	}
	out.Checks = healthChecks(root)
	// The instance's config has the schema's defaults, and is concrete where values still lacks the name.
	if config, err := export(root.LookupPath(cue.ParsePath("timoni.instance.config"))); err == nil {
		out.Config, _ = config.(manifest.Values)
	}
	return out, nil
}

// instantiate loads the package with the values and tags in place, and returns it with the module's name.
func instantiate(cc *cue.Context, req request, given manifest.Values) (cue.Value, string, error) {
	dir, pkg := ".", req.Package
	if pkg != mainPackage {
		dir = pkg
	}
	valuesFile := path.Join(dir, "values.cue")
	if _, ok := req.Files[valuesFile]; !ok {
		return cue.Value{}, "", errors.Errorf("no package %s: the module has no %s", pkg, valuesFile)
	}
	files := map[string]load.Source{}
	for name, data := range req.Files {
		files[mounted(name)] = load.FromBytes(data)
	}
	generated := "package " + pkg + "\n" + reservedNames
	if len(given) > 0 {
		// Unifying cannot override, so the module's values.cue gives way to a merged one.
		defaults, err := valuesIn(cc, valuesFile, req.Files[valuesFile])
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
		Tags:                []string{"name=" + req.Name, "namespace=" + req.Namespace},
		TagVars: map[string]load.TagVar{
			"moduleVersion": constant(req.Version),
			"kubeVersion":   constant(cmp.Or(strings.TrimPrefix(req.ServerVersion, "v"), offlineKubeVersion)),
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
