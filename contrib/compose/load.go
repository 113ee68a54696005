package compose

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"strings"

	"github.com/compose-spec/compose-go/v2/interpolation"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/schema"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/tree"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/compose-spec/compose-go/v2/validation"
	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/input"
	"github.com/davit/davit/manifest"
)

// project is a loaded Compose project.
type project struct {
	*types.Project
	// dir is the first file's folder. The project's paths are left relative to it.
	dir string
	// files are the documents of the main files and of the included ones, and extended those that extends names.
	files    []syntax
	extended map[string][]syntax
	// names are those of the services in files.
	names     map[string]bool
	budget    *input.Budget
	variables variables
	// blank are the unset variables that the env files of included files refer to.
	blank map[string]bool
	// ignored are the keys, each as its path, that the conversion does not read.
	ignored  [][]string
	warnings []string
}

func load(ctx context.Context, s *source, files []string, release string) (*project, error) {
	p := &project{dir: filepath.Dir(files[0]), extended: map[string][]syntax{}, names: map[string]bool{}, blank: map[string]bool{}, budget: newBudget()}
	p.variables = newVariables(p.budget, func(text string) { p.warnings = append(p.warnings, text) })
	given, env := types.NewMapping(s.environ), types.Mapping{}
	if err := p.variables.readOptional(resolve(p.dir, ".env"), env, given); err != nil {
		return nil, err
	}
	if maps.Copy(env, given); env["COMPOSE_FILE"] != "" {
		p.warnings = append(p.warnings, "the variable COMPOSE_FILE is ignored: list the other files under include")
	}
	name := cmp.Or(loader.NormalizeProjectName(release), "default")
	env["COMPOSE_PROJECT_NAME"] = name
	abs, err := filepath.Abs(p.dir)
	if err != nil {
		return nil, input.Error(p.dir, 0, err)
	}
	details := types.ConfigDetails{WorkingDir: abs, Environment: env}
	for _, file := range files {
		text, err := survey{project: p, dir: p.dir, env: env}.addFile(file, s.data)
		if err != nil {
			return nil, err
		}
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: file, Content: text})
	}
	profiles := s.profiles
	if profiles == nil {
		profiles = strings.FieldsFunc(env["COMPOSE_PROFILES"], func(r rune) bool { return r == ',' || r == ' ' })
	}
	if err := p.parse(ctx, details, name, profiles); err != nil {
		err = cmp.Or(p.budget.Err(), explain(err))
		return nil, &manifest.Error{Origin: cmp.Or(p.blame(err.Error()), manifest.Origin{File: files[0]}), Err: err}
	}
	if len(p.Services) == 0 {
		return nil, input.Error(files[0], 0, errors.New("there is no service to run: add one, or turn on a profile"))
	}
	return p, nil
}

// parse runs compose-go's loader in its steps, since the whole logs a warning for the version key.
func (p *project) parse(ctx context.Context, details types.ConfigDetails, name string, profiles []string) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = errors.Errorf("a key holds the wrong type of value: check the file with docker compose config (%v)", r)
		}
	}()
	options := []func(*loader.Options){func(o *loader.Options) {
		o.SetProjectName(name, true)
		o.Profiles = profiles
		o.SkipValidation, o.SkipNormalization, o.SkipResolveEnvironment, o.SkipResolveLabels = true, true, true, true
		// Resolving would make a relative bind look like an absolute one.
		o.ResolvePaths = false
		o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) {
			return p.variables.substitute(text, func(name string) (string, bool) {
				value, set := lookup(name)
				return value, set && !p.blank[name]
			})
		}
		o.Interpolate.TypeCastMapping = quietCasts(o.Interpolate.TypeCastMapping)
	}}
	// compose-go reads the env files of included files by itself, and would log each variable that they find unset.
	// So it is told that those are empty, wherever that changes nothing.
	quiet := details
	quiet.Environment = details.Environment.Clone()
	for name := range p.blank {
		if p.blank[name] = !p.variables.telling[name]; p.blank[name] {
			quiet.Environment[name] = ""
		}
	}
	model, err := loader.LoadModelWithContext(ctx, quiet, options...)
	if err != nil {
		return errors.WithStack(err)
	}
	delete(model, "version")
	configs, _ := model["configs"].(map[string]any)
	for _, config := range configs {
		// The loader has filled in the content, which the check would take for a second source.
		if fields, ok := config.(map[string]any); ok && fields["environment"] != nil {
			delete(fields, "content")
		}
	}
	if err := cmp.Or(schema.Validate(model), validation.Validate(model)); err != nil {
		return errors.WithStack(err)
	}
	p.ignored = ignoredKeys(model)
	model["name"] = name
	if model, err = loader.Normalize(model, details.Environment); err != nil {
		return errors.WithStack(err)
	}
	if err := checkDependencies(model); err != nil {
		return err
	}
	p.Project, err = loader.ModelToProject(model, loader.ToOptions(&details, options), details)
	return errors.WithStack(err)
}

// quietCasts returns the casts of interpolated values, without the cases in which compose-go logs.
func quietCasts(casts map[tree.Path]interpolation.Cast) map[tree.Path]interpolation.Cast {
	quiet := maps.Clone(casts)
	for path, cast := range casts {
		if sample, _ := cast("true"); sample != true {
			continue
		}
		quiet[path] = func(value string) (any, error) {
			switch strings.ToLower(value) {
			case "y", "yes", "on":
				return true, nil
			case "n", "no", "off":
				return false, nil
			}
			return cast(value)
		}
	}
	for _, section := range []string{"volumes", "networks", "secrets", "configs"} {
		quiet[tree.NewPath(section, tree.PathMatchAll, "external", "name")] = func(string) (any, error) {
			return nil, errors.New("this form is obsolete: write external: true, with name beside it")
		}
	}
	return quiet
}
