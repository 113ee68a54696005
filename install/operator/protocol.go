package operator

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

// Protocol describes how an operator is told to work, and how it reports.
type Protocol struct {
	// Resource is the custom resource. Its namespace is empty if the kind has none.
	Resource kube.Ref
	// Version is the API version that Status describes. The default is the one that the cluster prefers.
	Version string
	// Deployment, if set, is the operator's own, which an upgrade replaces instead of rolling.
	Deployment types.NamespacedName
	Trigger    Trigger
	Status     Status
	// Config is needed for Overrides only.
	Config Config
}

// Trigger is the label on the resource that sets the operator to work.
type Trigger struct {
	Label string
	// Install and Uninstall are the label's values. Uninstall is empty if the operator cannot uninstall.
	Install, Uninstall string
	// Cleared says that the operator removes the label in every run, and not before it has reported progress or
	// the outcome. A resource without the label then shows no earlier run's result.
	Cleared bool
}

// Status says where the resource holds the operator's report. Paths are written as in the ignore-fields
// annotation, such as status.state or status.conditions[type=Ready].reason. State and Phases are required.
type Status struct {
	// State is the path of the operator's word for its state, and Phases says what each word means.
	// No word at all means Prepared.
	State  string
	Phases map[string]Phase
	// Description is the path of a text for people.
	Description string
	// Errors is the path of a list. Component, Log and Occurrences are paths within its items; an item that is
	// a plain string is taken as the log.
	Errors, Component, Log, Occurrences string
	// Run is the path of a value, such as a counter or a time, that changes in every run, and not before the
	// operator has reported progress or the outcome. It serves as Trigger.Cleared does.
	Run string
}

// Config says how the operator finds its overrides: ConfigMaps and Secrets named COMPONENT+Suffix.
type Config struct {
	// Namespace is by default the release's.
	Namespace string
	Suffix    string
	// Global stands for the component in the names of the overrides that hold for all.
	Global string
	// Labels go on all of them, and ComponentLabel, with the component's name, on those of one component.
	Labels         map[string]string
	ComponentLabel string
}

// Kyma returns the protocol of the installer of Kyma 1.
func Kyma() Protocol {
	const installer = "kyma-installer"
	return Protocol{
		Resource:   kube.Ref{Group: "installer.kyma-project.io", Kind: "Installation", Namespace: "default", Name: "kyma-installation"},
		Version:    "v1alpha1",
		Deployment: types.NamespacedName{Namespace: installer, Name: installer},
		Trigger:    Trigger{Label: "action", Install: "install", Uninstall: "uninstall", Cleared: true},
		Status: Status{
			State:       "status.state",
			Phases:      map[string]Phase{"InProgress": InProgress, "Installed": Installed, "Error": Failed, "Uninstalled": Uninstalled},
			Description: "status.description",
			Errors:      "status.errorLog", Component: "component", Log: "log", Occurrences: "occurrences",
		},
		Config: Config{
			Namespace: installer, Suffix: "-installer-config", Global: "global",
			Labels: map[string]string{"installer": "overrides"}, ComponentLabel: "component",
		},
	}
}

// protocol is a Protocol that has been checked, and that shares nothing with its caller.
type protocol struct {
	Protocol
	state, description, errors, component, log, occurrences, run fields.Path
}

func (p Protocol) compile() (*protocol, error) {
	p.Status.Phases, p.Config.Labels = maps.Clone(p.Status.Phases), maps.Clone(p.Config.Labels)
	c := &protocol{Protocol: p}
	problems := p.problems()
	parse := func(name, text string) fields.Path {
		paths, err := fields.Parse(text)
		switch {
		case err != nil:
			problems = append(problems, "Status."+name+": "+err.Error())
		case len(paths) == 1:
			return paths[0]
		case text != "":
			problems = append(problems, "Status."+name+" must be one path")
		}
		return nil
	}
	s := p.Status
	c.state, c.description, c.run = parse("State", s.State), parse("Description", s.Description), parse("Run", s.Run)
	c.errors, c.component = parse("Errors", s.Errors), parse("Component", s.Component)
	c.log, c.occurrences = parse("Log", s.Log), parse("Occurrences", s.Occurrences)
	if len(problems) > 0 {
		return c, errs.Invalid("the protocol is not valid: %s", strings.Join(problems, "; "))
	}
	return c, nil
}

func (p Protocol) problems() (problems []string) {
	require := func(ok bool, problem string) {
		if !ok {
			problems = append(problems, problem)
		}
	}
	r, t := p.Resource, p.Trigger
	require(r.Group != "" && r.Kind != "" && r.Name != "", "Resource needs a group, a kind and a name")
	require(len(content.IsPathSegmentName(r.Name))+len(validation.IsDNS1123Label(cmp.Or(r.Namespace, "none"))) == 0,
		"Resource has a name or namespace that no object can have")
	require(len(content.IsLabelKey(t.Label)) == 0, "Trigger.Label must be a label's key")
	require(t.Install != "" && t.Install != t.Uninstall && len(content.IsLabelValue(t.Install))+len(content.IsLabelValue(t.Uninstall)) == 0,
		"Trigger.Install and Trigger.Uninstall must be two different label values")
	require(p.Status.State != "", "Status.State is empty")
	phases := slices.Collect(maps.Values(p.Status.Phases))
	require(slices.Contains(phases, Installed), "Status.Phases has no word for Installed")
	require(t.Uninstall == "" || slices.Contains(phases, Uninstalled), "Status.Phases has no word for Uninstalled")
	for _, word := range slices.Sorted(maps.Keys(p.Status.Phases)) {
		require(slices.Contains([]Phase{Prepared, InProgress, Failed, Installed, Uninstalled}, p.Status.Phases[word]),
			"Status.Phases must map "+word+" to Prepared, InProgress, Failed, Installed or Uninstalled")
	}
	return problems
}
