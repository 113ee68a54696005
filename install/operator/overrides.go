package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/manifest"
)

// Override is one setting for the operator.
type Override struct {
	// Component is empty for a setting that holds for all.
	Component  string
	Key, Value string
	// Secret puts the setting in a Secret instead of a ConfigMap.
	Secret bool
}

// Overrides returns a source of the ConfigMaps and Secrets that hold the settings, named and labelled as the
// protocol's Config says. Of two overrides of one key the later counts.
func (p Protocol) Overrides(overrides ...Override) manifest.Source {
	objects, err := p.Config.objects(overrides)
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		if err != nil || len(objects) == 0 {
			return &manifest.Bundle{}, err
		}
		return manifest.Objects(objects...).Render(ctx, in)
	})
}

func (c Config) objects(overrides []Override) ([]runtime.Object, error) {
	components := map[string]map[string]Override{}
	for _, o := range overrides {
		if err := c.check(o); err != nil {
			return nil, err
		}
		if components[o.Component] == nil {
			components[o.Component] = map[string]Override{}
		}
		components[o.Component][o.Key] = o
	}
	var objects []runtime.Object
	for _, component := range slices.Sorted(maps.Keys(components)) {
		plain := &corev1.ConfigMap{ObjectMeta: c.metadata(component), Data: map[string]string{}}
		secret := &corev1.Secret{ObjectMeta: c.metadata(component), Data: map[string][]byte{}}
		for key, o := range components[component] {
			if o.Secret {
				secret.Data[key] = []byte(o.Value)
			} else {
				plain.Data[key] = o.Value
			}
		}
		if len(plain.Data) > 0 {
			objects = append(objects, plain)
		}
		if len(secret.Data) > 0 {
			objects = append(objects, secret)
		}
	}
	return objects, nil
}

func (c Config) name(component string) string { return cmp.Or(component, c.Global) + c.Suffix }

func (c Config) metadata(component string) metav1.ObjectMeta {
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	if component != "" && c.ComponentLabel != "" {
		labels[c.ComponentLabel] = component
	}
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: c.name(component), Labels: labels}
}

func (c Config) check(o Override) error {
	switch name := c.name(o.Component); {
	case o.Component == "" && c.Global == "":
		return errs.Invalid("the override %q has no component, and the protocol's Config has no Global", o.Key)
	case o.Component == c.Global:
		return errs.Invalid("the override %q is for the component %q: leave the component out to set it for all", o.Key, o.Component)
	case len(validation.IsDNS1123Subdomain(name))+len(content.IsLabelValue(o.Component)) > 0:
		return errs.Invalid("the override %q would be in %q: a component's name has up to 63 lower-case letters, digits, dashes and dots", o.Key, name)
	case len(validation.IsConfigMapKey(o.Key)) > 0:
		return errs.Invalid("%q, in %s, cannot be an override's key: use letters, digits, dashes, underscores and dots", o.Key, name)
	case !o.Secret && !utf8.ValidString(o.Value):
		return errs.Invalid("the override %q, in %s, is not UTF-8, which only a Secret need not be", o.Key, name)
	}
	return nil
}
