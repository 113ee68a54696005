package plan

import (
	"context"
	"fmt"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
)

// inspectService finds the one immutable change that the server answers with 200 and ignores.
func (j *judge) inspectService(ctx context.Context, s *step) error {
	if !fields.Mentions(fields.Applied(s.Live.ManagedFields, j.Manager), "clusterIP") && len(s.TakeOver) == 0 {
		return nil
	}
	wanted := s.Want.Tree()
	if spec := fields.Map(wanted, "spec"); s.leaves(wanted, fields.Names("spec", "clusterIP")) ||
		fields.Text(spec, "clusterIP") != "" || spec["clusterIPs"] != nil || spec["type"] == "ExternalName" {
		return nil
	}
	live, err := j.whole(ctx, s)
	if err != nil || fields.Text(live, "spec", "clusterIP") != "None" {
		return err
	}
	return j.immutable(ctx, s, errors.New("spec.clusterIP: a headless Service cannot be given an address"))
}

func asksForAllocation(s *step) bool {
	return s.Is(object.Service) && s.Writes() && (s.Want.Has(`"nodePort":`) || s.Want.Has(`"clusterIP":`))
}

// findDisplaced finds the dropped Services that hold a node port or address which a wanted one asks for, as after
// a renaming. They cannot wait for the pruning.
func (j *judge) findDisplaced(ctx context.Context) error {
	askers := Filter(j.wanted, asksForAllocation)
	for _, old := range Filter(j.dropped, func(s *step) bool { return len(askers) > 0 && s.Writes() && s.Is(object.Service) }) {
		live, err := j.whole(ctx, old)
		if err != nil {
			return old.Fail(err)
		}
		for _, s := range askers {
			if allocations(live).HasAny(allocations(s.Want.Tree()).UnsortedList()...) {
				s.Displaces = append(s.Displaces, old.Ref)
				s.Preparations = append(s.Preparations, fmt.Sprintf("delete %s, which holds its port or address", old.Ref))
			}
		}
	}
	return nil
}

func allocations(service fields.Tree) sets.Set[string] {
	held := sets.New(fields.Text(service, "spec", "clusterIP"))
	for _, port := range fields.Items(service, "spec", "ports") {
		held.Insert(fmt.Sprint(port["nodePort"]))
	}
	return held.Delete("", "None", "0", fmt.Sprint(nil))
}

// uncheckedAllocation names what a Service asks for that a dry run does not check.
func uncheckedAllocation(s *step) string {
	if !asksForAllocation(s) {
		return ""
	}
	spec := fields.Map(s.Want.Tree(), "spec")
	for _, port := range fields.Items(spec, "ports") {
		if n, _ := port["nodePort"].(int64); n != 0 && (n < 30000 || n > 32767) {
			return "a node port is outside the default range, and a dry run does not check the cluster's"
		}
	}
	if ip := fields.Text(spec, "clusterIP"); ip != "" && ip != "None" && s.Live == nil {
		return "a dry run does not check that the cluster IP is free"
	}
	return ""
}
