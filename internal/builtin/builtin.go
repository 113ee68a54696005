// Package builtin tells Kubernetes' own APIs from those that are added to a cluster.
package builtin

import "strings"

// Group reports whether an API group is Kubernetes' own. It goes by a fixed list, since programs add their own
// kinds to client-go's scheme, and some CRDs have groups under k8s.io.
func Group(group string) bool {
	name, found := strings.CutSuffix(group, ".k8s.io")
	if !found {
		return !strings.Contains(group, ".")
	}
	switch name {
	case "admissionregistration", "apiextensions", "apiregistration", "authentication", "authorization", "certificates",
		"coordination", "discovery", "events", "flowcontrol.apiserver", "internal.apiserver", "lifecycle", "networking",
		"node", "rbac.authorization", "resource", "scheduling", "storage", "storagemigration":
		return true
	}
	return false
}
