package cli

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/pflag"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/sops"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

type valueFlags struct {
	limitFlags
	files, set, setString        []string
	setJSON, setFile, setLiteral []string
	// hollow names an input that looks like the output of a command that failed: a pipe without values, or a blank file.
	hollow string
	// decrypted says that a file was encrypted.
	decrypted bool
}

func (f *valueFlags) addValueFlags(set *pflag.FlagSet) {
	set.StringSliceVarP(&f.files, "values", "f", nil, "`files` of values in YAML, JSON or CUE, or - for the standard input; later ones win, and sops decrypts encrypted ones")
	set.StringArrayVar(&f.set, "set", nil, "values in Helm's syntax, `KEY=VALUE`,..., laid over the files")
	set.StringArrayVar(&f.setString, "set-string", nil, "like --set, with each value of `KEY=VALUE` a string")
	set.StringArrayVar(&f.setJSON, "set-json", nil, "like --set, with `KEY=JSON`,... or one JSON object; --set wins over it")
	set.StringArrayVar(&f.setFile, "set-file", nil, "like --set, with each value the text of a file: `KEY=PATH`,...")
	set.StringArrayVar(&f.setLiteral, "set-literal", nil, "one `KEY=VALUE`, whose value is a string just as it is written; wins over all others")
}

// values returns nil if the flags give none, which lets an upgrade reuse the last ones.
func (f *valueFlags) values(s *session, kind sourceKind) (_ manifest.Values, err error) {
	layers := make([]manifest.Values, len(f.files))
	for i, path := range f.files {
		if layers[i], err = f.readValues(s, path, kind); err != nil {
			return nil, err
		}
	}
	return f.assign(s, manifest.MergeValues(layers...))
}

// assign lays the flags that set values over those of the files, in Helm's order.
func (f *valueFlags) assign(s *session, values manifest.Values) (_ manifest.Values, err error) {
	stdinRead := slices.Contains(f.files, stream)
	read := func(path string) ([]byte, error) {
		if path == stream && stdinRead {
			return nil, errStdinTwice
		}
		stdinRead = stdinRead || path == stream
		name, data, err := s.read(path)
		if err == nil && len(data) == 0 { // as when the command that was to fill it has failed
			s.progress.Warn("--set-file: " + name + " is empty")
		}
		return data, err
	}
	setFile := func(base manifest.Values, assignments ...string) (manifest.Values, error) {
		return helm.SetFile(base, read, assignments...)
	}
	for _, step := range []struct {
		flag        string
		set         func(manifest.Values, ...string) (manifest.Values, error)
		assignments []string
	}{
		{"--set-json", helm.SetJSON, f.setJSON}, {"--set", helm.SetTyped, f.set}, {"--set-string", helm.SetString, f.setString},
		{"--set-file", setFile, f.setFile}, {"--set-literal", helm.SetLiteral, f.setLiteral},
	} {
		if len(step.assignments) == 0 {
			continue
		}
		if values, err = step.set(values, step.assignments...); err != nil {
			return nil, errors.WithMessage(err, step.flag)
		}
	}
	if len(values) == 0 {
		return nil, nil
	}
	return values, nil
}

func (f *valueFlags) readValues(s *session, path string, kind sourceKind) (values manifest.Values, err error) {
	name, data, err := s.read(path)
	if err != nil {
		return nil, errors.WithMessage(err, "--values")
	}
	var warnings []string
	isCUE := strings.EqualFold(filepath.Ext(path), ".cue")
	if sops.Detect(data) {
		return f.decrypt(s, name, data, isCUE, kind)
	}
	if !isCUE {
		values, warnings, err = manifest.DecodeValues(name, data)
	}
	// Timoni has its values under the key "values", which to a chart is a key like any other.
	if err == nil && (isCUE || kind == kindModule) {
		ctx, cancel := s.bounded()
		defer cancel()
		values, err = timoni.ParseValuesContext(ctx, name, data, isolation(&f.limitFlags, timoni.WithIsolation)...)
	}
	for _, warning := range warnings {
		s.progress.Warn(warning)
	}
	if len(values) == 0 && (readOnce(path) || len(bytes.TrimSpace(data)) == 0) {
		f.hollow = name
	}
	return values, err
}

// checkNothingLost refuses given values that lack some of the release's, if a hollow input may have been meant to
// hold those.
func (f *valueFlags) checkNothingLost(s *session, client *davit.Client, key release.Key, given manifest.Values) error {
	if f.hollow == "" || given == nil {
		return nil
	}
	history, err := client.History(s.ctx, key)
	if errors.Is(err, release.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	// The values in use are those of the deployed revision, or else of the newest.
	current := history[len(history)-1]
	if i := slices.IndexFunc(history, func(rev release.Summary) bool { return rev.Status == release.StatusDeployed }); i >= 0 {
		current = history[i]
	}
	if current.Status == release.StatusUninstalled {
		return nil
	}
	last, err := client.Get(s.ctx, key, current.Revision)
	if err != nil {
		return errors.WithMessagef(err, "%s holds no values, and the release's cannot be read", f.hollow)
	}
	if path := firstMissing(last.Values, given); path != "" {
		return errors.Errorf("%s holds no values, so the release would lose its value %s: check what was to fill it, "+
			"or give --reuse-values to keep the last values or --reset-values to drop them", f.hollow, path)
	}
	return nil
}

// firstMissing returns the path of a value that is in old and not in given, or "".
func firstMissing(old, given manifest.Values) string {
	for _, key := range slices.Sorted(maps.Keys(old)) {
		value, present := given[key]
		if !present {
			return key
		}
		oldInner, _ := old[key].(manifest.Values)
		if inner, isMap := value.(manifest.Values); isMap {
			if path := firstMissing(oldInner, inner); path != "" {
				return key + "." + path
			}
		}
	}
	return ""
}
