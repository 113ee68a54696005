package kustomize

import (
	"encoding/json"
	"strconv"

	"sigs.k8s.io/kustomize/api/types"
)

// The components that modernise adds.
const (
	mergeComponent = ".davit-merge-patches"
	jsonComponent  = ".davit-json-patches"
	componentFile  = "kustomization.yaml"
)

// modernise says the same without the deprecated fields, for each of which kustomize writes to standard error.
// Only vars has no other spelling, and is dealt with apart.
//
// Moving the old kinds of patch to `patches`, as `kustomize edit fix` does, would change when they run and so
// the result. They go into components instead, which run in order just before k's own transformers. The
// components are returned by the folder that k expects them in.
func modernise(k *types.Kustomization) map[string]*types.Kustomization {
	components := map[string]*types.Kustomization{}
	add := func(name string) *types.Kustomization {
		k.Components = append(k.Components, name)
		components[name] = &types.Kustomization{TypeMeta: types.TypeMeta{APIVersion: types.ComponentVersion, Kind: types.ComponentKind}}
		return components[name]
	}
	//nolint:staticcheck // The deprecated fields are the point.
	common, merges, jsonPatches := k.CommonLabels, k.PatchesStrategicMerge, k.PatchesJson6902
	//nolint:staticcheck // As above.
	k.CommonLabels, k.PatchesStrategicMerge, k.PatchesJson6902 = nil, nil, nil
	if len(common) > 0 {
		k.Labels = append(k.Labels, types.Label{Pairs: common, IncludeSelectors: true})
	}
	if len(merges) > 0 {
		add(mergeComponent).Transformers = []string{transformer{Kind: "PatchStrategicMergeTransformer", Paths: merges}.inline(0)}
	}
	if len(jsonPatches) > 0 {
		// JSON patches run after these transformers and before all others.
		c := add(jsonComponent)
		c.Patches, k.Patches = k.Patches, nil
		c.Namespace, k.Namespace = k.Namespace, ""
		c.NamePrefix, k.NamePrefix = k.NamePrefix, ""
		c.NameSuffix, k.NameSuffix = k.NameSuffix, ""
		c.Labels, k.Labels = k.Labels, nil
		c.CommonAnnotations, k.CommonAnnotations = k.CommonAnnotations, nil
		for i, patch := range jsonPatches {
			t := transformer{Kind: "PatchJson6902Transformer", Target: patch.Target, Path: patch.Path, JSONOp: patch.Patch}
			c.Transformers = append(c.Transformers, t.inline(i))
		}
	}
	return components
}

// transformer configures one of kustomize's built-in transformers.
type transformer struct {
	APIVersion string                      `json:"apiVersion"`
	Kind       string                      `json:"kind"`
	Metadata   types.ObjectMeta            `json:"metadata"`
	Paths      []types.PatchStrategicMerge `json:"paths,omitempty"`
	Target     *types.Selector             `json:"target,omitempty"`
	Path       string                      `json:"path,omitempty"`
	JSONOp     string                      `json:"jsonOp,omitempty"`

	Replacements []types.Replacement `json:"replacements,omitempty"`
}

func (t transformer) inline(index int) string {
	t.APIVersion, t.Metadata.Name = "builtin", "patch-"+strconv.Itoa(index)
	// A struct of strings always marshals.
	data, _ := json.Marshal(t)
	return string(data)
}
