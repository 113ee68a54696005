package manifest

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/fields"
)

// Match selects objects. Every field that is set must fit, so the zero Match selects all.
type Match struct {
	// Group is an API group, such as "apps". The group of Services and ConfigMaps is "core".
	Group string
	Kind  string
	// Name is a name, or a pattern as for path.Match.
	Name string
	// Namespace is compared with the one that the manifest states, which may be none.
	Namespace string
	// Labels must all be on the object.
	Labels map[string]string
	// File is a pattern as for path.Match, tried on the object's file and on each ending of it that follows a
	// slash: "db/*.yaml" selects deploy/db/service.yaml.
	File string
	// Subchart selects what a chart's dependency, or one below that, rendered: "db", or "db/metrics".
	Subchart string
}

// Where applies the transformers, in order, to the objects that m selects.
func Where(m Match, transformers ...Transformer) Transformer {
	m.Labels, transformers = maps.Clone(m.Labels), slices.Clone(transformers)
	return func(obj *Object) error {
		for _, pattern := range []string{m.Name, m.File} {
			if _, err := path.Match(pattern, ""); err != nil {
				return errors.Wrapf(err, "match %q", pattern)
			}
		}
		if !m.selects(obj) {
			return nil
		}
		for _, transform := range transformers {
			if transform == nil {
				return errors.New("a transformer is nil")
			}
			if err := transform(obj); err != nil {
				return err
			}
			if obj.Unstructured == nil {
				return errors.New("a transformer left the object nil")
			}
		}
		return nil
	}
}

func (m Match) selects(obj *Object) bool {
	labels := fields.Map(obj.Object, "metadata", "labels")
	for key, value := range m.Labels {
		if labels[key] != value {
			return false
		}
	}
	file := filepath.ToSlash(obj.Origin.File)
	return (m.Group == "" || m.Group == cmp.Or(obj.GroupVersionKind().Group, "core")) &&
		(m.Kind == "" || m.Kind == obj.GetKind()) &&
		(m.Name == "" || fits(m.Name, obj.GetName())) &&
		(m.Namespace == "" || m.Namespace == obj.GetNamespace()) &&
		(m.File == "" || endingFits(path.Clean(m.File), file)) &&
		(m.Subchart == "" || strings.Contains(file, "/charts/"+strings.ReplaceAll(m.Subchart, "/", "/charts/")+"/"))
}

func fits(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok
}

func endingFits(pattern, file string) bool {
	for more := true; more; _, file, more = strings.Cut(file, "/") {
		if fits(pattern, file) {
			return true
		}
	}
	return false
}
