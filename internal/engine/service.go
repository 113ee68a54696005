package engine

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
)

// inspectService finds the one immutable change that the server answers with 200 and ignores.
func (r *run) inspectService(ctx context.Context, p *plan, s *step) error {
	clusterIP := fields.Names("spec", "clusterIP")
	if !fields.Mentions(fields.Applied(s.live.ManagedFields, r.manager), "clusterIP") && len(s.takeOver) == 0 {
		return nil
	}
	wanted := s.want.tree()
	ignored := slices.ContainsFunc(s.leave, func(p fields.Path) bool { return fields.Within(wanted, clusterIP, p) })
	if ignored || text(wanted, "spec", "clusterIP") != "" || list(wanted, "spec", "clusterIPs") != nil || text(wanted, "spec", "type") == "ExternalName" {
		return nil
	}
	live, err := r.whole(ctx, s)
	if err != nil || text(live, "spec", "clusterIP") != "None" {
		return err
	}
	return r.planImmutable(ctx, p, s, errors.New("spec.clusterIP: a headless Service cannot be given an address"))
}

func asksForAllocation(s *step) bool {
	return is(s.Ref, kindService) && (bytes.Contains(s.want.json, []byte(`"nodePort":`)) || bytes.Contains(s.want.json, []byte(`"clusterIP":`)))
}

// findDisplaced finds the dropped Services that hold a node port or address which a wanted one asks for, as after
// a renaming. They cannot wait for the pruning.
func (r *run) findDisplaced(ctx context.Context, p *plan) error {
	askers := filter(p.wanted, func(s *step) bool { return s.pending() && asksForAllocation(s) })
	for _, old := range filter(p.dropped, func(s *step) bool { return len(askers) > 0 && s.pending() && is(s.Ref, kindService) }) {
		live, err := r.getWhole(ctx, old.Ref, old.version())
		if err != nil {
			return old.fail(err)
		}
		for _, s := range askers {
			if allocations(live).HasAny(allocations(s.want.tree()).UnsortedList()...) {
				s.displaces = append(s.displaces, old)
				s.Preparations = append(s.Preparations, fmt.Sprintf("delete %s, which holds its port or address", old.Ref))
			}
		}
	}
	return nil
}

func allocations(service tree) sets.Set[string] {
	held := sets.New(text(service, "spec", "clusterIP"))
	for _, port := range items(service, "spec", "ports") {
		held.Insert(fmt.Sprint(port["nodePort"]))
	}
	return held.Delete("", "None", "0", fmt.Sprint(nil))
}

// allocates names what a Service asks for that a dry run does not check.
func allocates(s *step) string {
	if !asksForAllocation(s) {
		return ""
	}
	spec := at(s.want.tree(), "spec")
	for _, port := range items(spec, "ports") {
		if n, _ := port["nodePort"].(int64); n != 0 && (n < 30000 || n > 32767) {
			return "a node port is outside the default range, and a dry run does not check the cluster's"
		}
	}
	if ip := text(spec, "clusterIP"); ip != "" && ip != "None" && s.live == nil {
		return "a dry run does not check that the cluster IP is free"
	}
	return ""
}

// selects reports whether a Service selects a workload's pods.
func selects(service, workload *object) bool {
	selector := stringMap(service.tree(), "spec", "selector")
	return len(selector) > 0 && service.ref.Namespace == workload.ref.Namespace &&
		labels.SelectorFromSet(selector).Matches(labels.Set(stringMap(podspec.Template(workload.tree()), "metadata", "labels")))
}
