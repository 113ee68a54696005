package helm

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pkg/errors"
	chart "helm.sh/helm/v4/pkg/chart/v2"

	"github.com/davit/davit/contrib/internal/leaves"
)

type table = map[string]any

// resolver works out which sub-charts are on and which values each chart sees, by Helm's rules. Helm's own
// functions for this print their warnings, values included, to the process's log, and change the chart.
// A test holds the two to the same results.
type resolver struct{ warnings []string }

func (r *resolver) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.warnings, text) {
		r.warnings = append(r.warnings, text)
	}
}

// nulls says what a null does while values are merged.
type nulls bool

const (
	// nullsRemove makes a null remove the default that it meets.
	nullsRemove nulls = false
	// nullsStay keeps nulls for a later merge.
	nullsStay nulls = true
)

// values returns a copy of given, completed with the defaults of c and its sub-charts.
func (r *resolver) values(c *chart.Chart, given table, mode nulls) (table, error) {
	all := copyTable(given)
	return all, r.complete(c, all, "", mode)
}

func (r *resolver) complete(c *chart.Chart, vals table, path string, mode nulls) error {
	for key, def := range copyTable(c.Values) {
		given, isGiven := vals[key]
		defTable, defIsTable := def.(table)
		givenTable, givenIsTable := given.(table)
		switch {
		case !isGiven && mode == nullsStay:
			vals[key] = def
		case !isGiven && def != nil:
			dropNulls(defTable)
			vals[key] = def
		case isGiven && given == nil && mode == nullsRemove:
			delete(vals, key)
		case givenIsTable && defIsTable:
			// A null meant for a sub-chart has yet to meet that chart's own defaults.
			inner := mode || nulls(subchart(c, key) != nil)
			if inner == nullsRemove {
				dropNulls(defTable)
			}
			r.fill(givenTable, defTable, path+key+".", inner)
		case givenIsTable && def != nil:
			r.mismatch(path + key)
		}
	}
	for _, sub := range c.Dependencies() {
		if _, ok := vals[sub.Name()]; !ok {
			vals[sub.Name()] = table{}
		}
		scoped, ok := vals[sub.Name()].(table)
		if !ok {
			return errors.Errorf("value %s%s must be a map: it holds the values of a sub-chart", path, sub.Name())
		}
		r.passGlobals(vals, scoped, path)
		if err := r.complete(sub, scoped, path+sub.Name()+".", mode); err != nil {
			return err
		}
	}
	return nil
}

// fill adds to strong what only weak has. It may change weak too.
func (r *resolver) fill(strong, weak table, path string, mode nulls) {
	for key, given := range strong {
		switch {
		case given != nil || weak == nil:
		case weak[key] != nil && mode == nullsRemove:
			delete(strong, key)
			delete(weak, key)
		default:
			// Globals and imports share inner maps between charts, and in Helm a null reaches all who share one.
			weak[key] = nil
		}
	}
	for key, def := range weak {
		given, isGiven := strong[key]
		defTable, defIsTable := def.(table)
		givenTable, givenIsTable := given.(table)
		switch {
		case !isGiven:
			strong[key] = def
		case givenIsTable && defIsTable:
			r.fill(givenTable, defTable, path+key+".", mode)
		case givenIsTable != defIsTable && def != nil:
			r.mismatch(path + key)
		}
	}
}

// passGlobals lays a parent's globals over those of a sub-chart.
func (r *resolver) passGlobals(parent, child table, path string) {
	from, fromOK := globals(parent)
	to, toOK := globals(child)
	if !fromOK || !toOK {
		r.warn("value global is not a map, so sub-charts do not get it")
		return
	}
	for key, value := range from {
		own, hasOwn := to[key]
		ownTable, ownIsTable := own.(table)
		passed, isTable := value.(table)
		switch {
		case hasOwn && isTable != ownIsTable:
			if own != nil && value != nil {
				r.mismatch(path + "global." + key)
			}
		case isTable:
			passed = maps.Clone(passed)
			r.fill(passed, ownTable, path+"global."+key+".", nullsStay)
			to[key] = passed
		default:
			to[key] = value
		}
	}
	child["global"] = to
}

func (r *resolver) mismatch(path string) {
	r.warn("value %s is a map in one place and not in another, so the two are not merged", path)
}

func globals(vals table) (table, bool) {
	value, ok := vals["global"]
	if !ok {
		return table{}, true
	}
	t, ok := value.(table)
	return t, ok
}

func dropNulls(t table) {
	for key, value := range t {
		if inner, ok := value.(table); ok {
			dropNulls(inner)
		} else if value == nil {
			delete(t, key)
		}
	}
}

func copyTable(t table) table { return leaves.Map(t, func(v any) any { return v }) }
