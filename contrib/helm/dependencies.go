package helm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
)

// resolve returns a copy of published that has only the sub-charts that are on, and the values to render it with.
func (r *resolver) resolve(published *chart.Chart, given table) (*chart.Chart, table, error) {
	var missing []string
	for _, dep := range published.Metadata.Dependencies {
		if subchart(published, dep.Name) == nil {
			missing = append(missing, dep.Name)
		}
	}
	if len(missing) > 0 {
		return nil, nil, errors.Errorf("the chart depends on %s, which charts/ lacks: run helm dependency build, or ask for a dependency update", strings.Join(missing, ", "))
	}
	c := copyChart(published)
	if err := r.choose(c, given, ""); err != nil {
		return nil, nil, err
	}
	if err := r.importValues(c); err != nil {
		return nil, nil, err
	}
	vals, err := r.values(c, given, nullsRemove)
	return c, vals, err
}

// copyChart copies what resolving changes. Files and default values are shared, and only ever read.
func copyChart(c *chart.Chart) *chart.Chart {
	out, metadata := *c, *c.Metadata
	out.Metadata, metadata.Dependencies = &metadata, slices.Clone(metadata.Dependencies)
	for i, dep := range metadata.Dependencies {
		own := *dep
		metadata.Dependencies[i] = &own
	}
	out.SetDependencies()
	for _, sub := range c.Dependencies() {
		out.AddDependency(copyChart(sub))
	}
	return &out
}

func subchart(c *chart.Chart, name string) *chart.Chart {
	for _, sub := range c.Dependencies() {
		if sub.Name() == name {
			return sub
		}
	}
	return nil
}

// choose gives sub-charts their aliases and drops those that are off. At every depth vals are the root's,
// and path leads from there to c.
func (r *resolver) choose(c *chart.Chart, vals table, path string) error {
	declared := c.Metadata.Dependencies
	if declared == nil {
		return nil
	}
	fits := func(sub *chart.Chart, dep *chart.Dependency) bool {
		return sub.Name() == dep.Name && meets(sub.Metadata.Version, dep.Version)
	}
	present := c.Dependencies()
	subs := slices.DeleteFunc(slices.Clone(present), func(sub *chart.Chart) bool {
		return slices.ContainsFunc(declared, func(dep *chart.Dependency) bool { return fits(sub, dep) })
	})
	for _, dep := range declared {
		i := slices.IndexFunc(present, func(sub *chart.Chart) bool { return fits(sub, dep) })
		if dep.Alias != "" {
			dep.Name = dep.Alias
		}
		if i >= 0 {
			sub := copyChart(present[i])
			sub.Metadata.Name = dep.Name
			subs = append(subs, sub)
		}
	}
	c.SetDependencies(subs...)

	// Below the root this merges a sub-chart's defaults into values that are not its own, as Helm does
	// to find tags. What does not fit there is no news to the user.
	vals, err := new(resolver).values(c, vals, nullsRemove)
	if err != nil {
		return err
	}
	off := map[string]bool{}
	for _, dep := range declared {
		if dep.Enabled = r.enabled(dep, vals, path); !dep.Enabled {
			off[dep.Name] = true
		}
	}
	c.SetDependencies(slices.DeleteFunc(subs, func(sub *chart.Chart) bool { return off[sub.Name()] })...)
	c.Metadata.Dependencies = slices.DeleteFunc(declared, func(dep *chart.Dependency) bool { return off[dep.Name] })
	for _, sub := range c.Dependencies() {
		if err := r.choose(sub, vals, path+sub.Name()+"."); err != nil {
			return err
		}
	}
	return nil
}

// enabled goes by the first condition that is set, or else by the tags, of which one that is true is enough.
func (r *resolver) enabled(dep *chart.Dependency, vals common.Values, path string) bool {
	for condition := range strings.SplitSeq(strings.TrimSpace(dep.Condition), ",") {
		value, err := vals.PathValue(path + condition)
		if condition == "" || err != nil {
			continue
		}
		if on, ok := value.(bool); ok {
			return on
		}
		r.warn("value %s%s is not true or false, so it does not switch sub-chart %s", path, condition, dep.Name)
	}
	tags, _ := vals["tags"].(table)
	enabled := true
	for _, tag := range dep.Tags {
		switch value, isSet := tags[tag]; {
		case value == true:
			return true
		case value == false:
			enabled = false
		case isSet:
			r.warn("value tags.%s is not true or false, so it does not switch sub-chart %s", tag, dep.Name)
		}
	}
	return enabled
}

// importValues adds to each chart's defaults what its import-values take from its sub-charts, deepest first.
func (r *resolver) importValues(c *chart.Chart) error {
	for _, sub := range c.Dependencies() {
		if err := r.importValues(sub); err != nil {
			return err
		}
	}
	if len(c.Metadata.Dependencies) == 0 {
		return nil
	}
	// Mismatches among defaults are the chart's affair, and here their paths would not start at the root.
	var quiet resolver
	defaults, err := quiet.values(c, nil, nullsStay)
	if err != nil {
		return err
	}
	imported := table{}
	for _, dep := range c.Metadata.Dependencies {
		for _, entry := range dep.ImportValues {
			from, to := fmt.Sprint("exports.", entry), "."
			if pair, ok := entry.(table); ok {
				from, to = fmt.Sprint(pair["child"]), fmt.Sprint(pair["parent"])
			}
			found, err := common.Values(defaults).Table(dep.Name + "." + from)
			if err != nil {
				r.warn("chart %s imports %s from sub-chart %s, which has no such map", c.Name(), from, dep.Name)
				continue
			}
			quiet.fill(imported, nest(to, found.AsMap()), "", nullsStay)
		}
	}
	c.Values = copyTable(defaults)
	quiet.fill(c.Values, imported, "", nullsStay)
	return nil
}

// nest puts t at a dotted path in a new map. The path "." is the top.
func nest(path string, t table) table {
	if path == "." {
		return t
	}
	for _, key := range slices.Backward(strings.Split(path, ".")) {
		t = table{key: t}
	}
	return t
}
