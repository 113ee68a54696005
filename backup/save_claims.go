package backup

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
)

// claimant is what says which claims are a StatefulSet's. They are in no inventory, since its controller makes them.
type claimant struct {
	uid types.UID
	// prefixes are the claims' names up to the ordinal, one for each template.
	prefixes []string
	// labels are those that the controller puts on a claim.
	labels          tree
	start, replicas int64
}

func claimantOf(set *unstructured.Unstructured) claimant {
	c := claimant{uid: set.GetUID(), labels: fields.Map(set.Object, "spec", "selector", "matchLabels")}
	c.start, _, _ = unstructured.NestedInt64(set.Object, "spec", "ordinals", "start")
	c.replicas, _, _ = unstructured.NestedInt64(set.Object, "spec", "replicas")
	for _, template := range fields.Items(set.Object, "spec", "volumeClaimTemplates") {
		c.prefixes = append(c.prefixes, fields.Text(template, "metadata", "name")+"-"+set.GetName()+"-")
	}
	return c
}

// The strengths of a StatefulSet's tie to a claim.
const (
	tieNone = iota
	// tieName means that a replica of that ordinal would mount it.
	tieName
	tieLabels
	// tieUse means that one of its replicas mounts it, or that it owns it.
	tieUse
)

func (c claimant) tie(claim *unstructured.Unstructured) int {
	name := claim.GetName()
	cut := strings.LastIndexByte(name, '-') + 1
	ordinal, err := strconv.ParseInt(name[cut:], 10, 32)
	switch {
	case err != nil || strconv.FormatInt(ordinal, 10) != name[cut:] || !slices.Contains(c.prefixes, name[:cut]):
		return tieNone
	case c.start <= ordinal && ordinal < c.start+c.replicas,
		slices.ContainsFunc(claim.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.UID == c.uid }):
		return tieUse
	}
	labels := fields.Map(claim.Object, "metadata", "labels")
	for key, value := range c.labels {
		if labels[key] != value {
			return tieName
		}
	}
	return tieLabels
}

func strongestTie(sets []claimant, claim *unstructured.Unstructured) (tie int) {
	for _, set := range sets {
		tie = max(tie, set.tie(claim))
	}
	return tie
}

// claimsOf returns listings of the claims of the StatefulSets that the given listings select, those of replicas that
// were scaled away included. The claims come before the sets in a backup, so the sets are read ahead.
func (s *saving) claimsOf(ctx context.Context, listings []listing) (all []listing, err error) {
	selected, neighbours := map[string][]claimant{}, map[kube.Ref]listing{}
	for _, l := range listings {
		if l.resource.Kind != "StatefulSet" {
			continue
		}
		if err := s.peek(ctx, l, func(set *unstructured.Unstructured) {
			if c := claimantOf(set); len(c.prefixes) > 0 {
				selected[set.GetNamespace()] = append(selected[set.GetNamespace()], c)
				neighbours[groupOf(kube.RefOf(set))] = listing{resource: l.resource, namespace: set.GetNamespace(), optional: true}
			}
		}); err != nil {
			return nil, err
		}
	}
	// The template data-web of the set db and the template data of the set web-db give the same names.
	rivals := map[string][]claimant{}
	for _, l := range neighbours {
		if err := s.peek(ctx, l, func(set *unstructured.Unstructured) {
			rivals[l.namespace] = append(rivals[l.namespace], claimantOf(set))
		}); err != nil {
			return nil, err
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(selected)) {
		resource, err := s.apis.Find(schema.GroupKind{Kind: object.Claim}, "")
		if err != nil {
			return nil, err
		}
		all = append(all, listing{resource: resource, namespace: namespace, keep: func(claim *unstructured.Unstructured) bool {
			tie := strongestTie(selected[namespace], claim)
			return tie > tieNone && tie >= strongestTie(rivals[namespace], claim)
		}})
	}
	return all, nil
}

// peek shows visit the objects of a listing, at the save's point in time, and saves none of them.
func (s *saving) peek(ctx context.Context, l listing, visit func(*unstructured.Unstructured)) error {
	keep := l.keep
	l.keep = func(obj *unstructured.Unstructured) bool {
		if keep == nil || keep(obj) {
			visit(obj)
		}
		return false
	}
	return s.read(ctx, l)
}
