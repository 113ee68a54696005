package object

import (
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
)

// A plain create takes list items with the same key, and real charts have them, but an apply refuses them.

func dropRepeatsInPod(o *Object, spec tree) []string {
	warnings := slices.Concat(dropRepeats(o, spec, "imagePullSecrets", "name"), dropRepeats(o, spec, "hostAliases", "ip"))
	for _, c := range podspec.Containers(spec) {
		warnings = slices.Concat(warnings, dropRepeats(o, c, "env", "name"), dropRepeats(o, c, "ports", "containerPort"))
	}
	return warnings
}

// dropRepeats keeps the last of the items in parent[field] that share a key, and for ports a protocol.
func dropRepeats(o *Object, parent tree, field, key string) (warnings []string) {
	all := fields.List(parent, field)
	if len(all) < 2 {
		return nil
	}
	place := map[string]int{}
	for i, item := range all {
		t, _ := item.(tree)
		if t[key] == nil {
			continue
		}
		id := fmt.Sprint(t[key])
		if protocol := fields.Text(t, "protocol"); protocol != "" && protocol != "TCP" {
			id += "/" + protocol
		}
		first, repeated := place[id]
		if !repeated {
			place[id] = i
			continue
		}
		earlier, _ := all[first].(tree)
		if field == "hostAliases" {
			t["hostnames"] = slices.Concat(fields.List(earlier, "hostnames"), fields.List(t, "hostnames"))
		} else {
			warnings = append(warnings, fmt.Sprintf("%s repeats %s %s: the last one wins", field, key, id))
		}
		if name := fields.Text(earlier, "name"); key == "containerPort" && name != "" && name != fields.Text(t, "name") {
			o.lostPorts = append(o.lostPorts, name)
		}
		// A variable expands only those before it. It takes the earlier place, unless it expands others itself.
		if strings.Contains(fields.Text(t, "value"), "$(") {
			all[first], place[id] = nil, i
		} else {
			all[first], all[i] = t, nil
		}
	}
	parent[field] = slices.DeleteFunc(all, func(item any) bool { return item == nil })
	return warnings
}

// checkLostPorts refuses a workload whose repeated port had a name that it, or a Service for it, refers to.
func checkLostPorts(o *Object, others []*Object) error {
	for _, name := range o.lostPorts {
		used := o.Has(fmt.Sprintf(`"port":%q`, name)) || slices.ContainsFunc(others, func(service *Object) bool {
			return Is(service.Ref, Service) && service.Has(fmt.Sprintf(`"targetPort":%q`, name)) && selects(service, o)
		})
		if used {
			return errs.Invalid("the port named %s has the number of another, and an apply can keep only one of them: refer to both by one name", name)
		}
	}
	return nil
}
