package compose

import (
	"cmp"
	"context"
	"crypto/sha256"
	stderrors "errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/manifest"
)

// converter turns one project into objects.
type converter struct {
	*project
	options *source
	in      manifest.Input

	objects []placed
	// owners says what each kind and name was made for, to tell sharing from a collision.
	owners map[string]string
	// claimUsers counts the pods that mount each claim.
	claimUsers map[string]int
	stages     map[string]int
	// private are the paths of the files that hold secrets.
	private  map[string]bool
	notes    []string
	problems []error
}

type placed struct {
	object runtime.Object
	origin manifest.Origin
	stage  int
}

// service converts one service.
type service struct {
	*converter
	config types.ServiceConfig
}

func convert(ctx context.Context, options *source, p *project, in manifest.Input) (*manifest.Bundle, error) {
	c := &converter{
		project: p, options: options, in: in,
		owners: map[string]string{}, claimUsers: map[string]int{}, stages: map[string]int{}, private: p.privateFiles(),
	}
	// What services share goes into the stage of the first that needs it.
	names := slices.SortedFunc(maps.Keys(p.Services), func(a, b string) int {
		return cmp.Or(c.stageOf(a)-c.stageOf(b), cmp.Compare(a, b))
	})
	for _, name := range names {
		s := service{converter: c, config: p.Services[name]}
		if len(validation.IsDNS1035Label(name)) > 0 {
			s.fail("", "other services cannot reach this name in Kubernetes: rename it with at most 63 lower-case letters, "+
				"digits and dashes, starting with a letter, such as %q", objectName(name))
		}
		s.addServices()
		s.addWorkload()
		if err := c.budget.Err(); err != nil {
			return nil, s.finding(s.path(""), "%v", err)
		}
	}
	if err := stderrors.Join(c.problems...); err != nil {
		return nil, err
	}
	c.warnOfIgnoredKeys()
	return c.bundle(ctx)
}

// stageOf returns the length of the longest chain of dependencies below a service. The loader has refused cycles.
func (c *converter) stageOf(name string) int {
	stage, known := c.stages[name]
	if known {
		return stage
	}
	for other := range c.Services[name].DependsOn {
		if _, enabled := c.Services[other]; enabled {
			stage = max(stage, c.stageOf(other)+1)
		}
	}
	c.stages[name] = stage
	return stage
}

func (c *converter) warnOfIgnoredKeys() {
	for _, path := range c.ignored {
		switch isService := path[0] == "services"; {
		case isService && c.Services[path[1]].Name == "":
			// Its profile is off.
		case isService && path[2] == "build":
			c.warnAt(path, "nothing is built: push the image first")
		default:
			c.warnAt(path, "has no equivalent in Kubernetes here, and is ignored")
		}
	}
	for name, network := range c.Networks {
		if name != "default" || bool(network.External) || network.Internal || network.Driver != "" || len(network.Ipam.Config) > 0 {
			c.warnAt([]string{"networks", name}, "is ignored: all services can reach one another, unless you add a NetworkPolicy")
		}
	}
	for name, config := range c.DisabledServices {
		c.warnAt([]string{"services", name}, "is left out, since its profiles (%s) are off", strings.Join(config.Profiles, ", "))
	}
}

func (c *converter) bundle(ctx context.Context) (*manifest.Bundle, error) {
	slices.Sort(c.warnings)
	out := &manifest.Bundle{Warnings: slices.Compact(c.warnings), Notes: strings.Join(c.notes, "")}
	for _, p := range c.objects {
		b, err := manifest.Objects(p.object).Render(ctx, c.in)
		if err != nil {
			return nil, err
		}
		for len(out.Stages) <= p.stage {
			out.Stages = append(out.Stages, manifest.Stage{})
		}
		obj := manifest.Object{Unstructured: b.Objects()[0].Unstructured, Origin: p.origin}
		out.Stages[p.stage].Objects = append(out.Stages[p.stage].Objects, obj)
	}
	return out, nil
}

func (c *converter) finding(path []string, format string, args ...any) error {
	return &manifest.Error{Origin: c.origin(path...), Err: errors.Errorf("%s: %s", strings.Join(path, "."), fmt.Sprintf(format, args...))}
}

func (c *converter) warnAt(path []string, format string, args ...any) {
	c.warnings = append(c.warnings, c.finding(path, format, args...).Error())
}

func (s service) path(key string) []string {
	return append([]string{"services", s.config.Name}, strings.FieldsFunc(key, func(r rune) bool { return r == '.' })...)
}

func (s service) warn(key, format string, args ...any) { s.warnAt(s.path(key), format, args...) }

func (s service) fail(key, format string, args ...any) {
	s.problems = append(s.problems, s.finding(s.path(key), format, args...))
}

// reserve takes an object's name for owner, and reports whether the object is yet to be made.
func (s service) reserve(key, kind, name, owner string) bool {
	first, taken := s.owners[kind+"/"+name]
	switch {
	case name == "":
		s.fail(key, "%s has no letter or digit to name a %s after: rename it", owner, kind)
	case !taken:
		s.owners[kind+"/"+name] = owner
		return true
	case first != owner:
		s.fail(key, "%s and %s would both be the %s %q: rename one", first, owner, kind, name)
	}
	return false
}

func (s service) add(obj runtime.Object) { s.addTo(s.stageOf(s.config.Name), obj) }

func (s service) addTo(stage int, obj runtime.Object) {
	s.objects = append(s.objects, placed{object: obj, origin: s.origin(s.path("")...), stage: stage})
}

func (s service) selector() map[string]string {
	return map[string]string{"app.kubernetes.io/name": s.config.Name, "app.kubernetes.io/instance": s.in.Name}
}

func (s service) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: s.selector()}
}

// objectName makes a name that Kubernetes takes of one that only the project's own objects refer to.
func objectName(text string) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	name := strings.Join(words, "-")
	if len(name) > validation.DNS1123LabelMaxLength {
		name = name[:validation.DNS1123LabelMaxLength-len(digest(text))] + digest(text)
	}
	return name
}

func digest(text string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(text))) }
