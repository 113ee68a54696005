package cli

import (
	"path/filepath"

	"github.com/pkg/errors"
	"github.com/spf13/pflag"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

type valueFlags struct{ files, set, setString []string }

func (f *valueFlags) addValueFlags(set *pflag.FlagSet) {
	set.StringSliceVarP(&f.files, "values", "f", nil, "`files` of values in YAML, JSON or CUE, or - for the standard input; later ones win")
	set.StringArrayVar(&f.set, "set", nil, "values in Helm's syntax, `KEY=VALUE`,..., laid over the files")
	set.StringArrayVar(&f.setString, "set-string", nil, "like --set, with each value of `KEY=VALUE` a string")
}

// values returns nil if no flag gives any, which lets an upgrade reuse the last ones.
func (f *valueFlags) values(s *session, kind sourceKind) (manifest.Values, error) {
	if len(f.files)+len(f.set)+len(f.setString) == 0 {
		return nil, nil
	}
	layers := make([]manifest.Values, len(f.files))
	for i, path := range f.files {
		name, data, err := s.read(path)
		if err != nil {
			return nil, errors.WithMessage(err, "--values")
		}
		// Timoni has its values under the key "values", which to a chart is a key like any other.
		parse := manifest.ParseValues
		if kind == kindModule || filepath.Ext(path) == ".cue" {
			parse = timoni.ParseValues
		}
		if layers[i], err = parse(name, data); err != nil {
			return nil, err
		}
	}
	values, err := helm.Set(manifest.MergeValues(layers...), f.set...)
	if err != nil {
		return nil, errors.WithMessage(err, "--set")
	}
	values, err = helm.SetString(values, f.setString...)
	return values, errors.WithMessage(err, "--set-string")
}
