package hold

import (
	"strconv"
	"strings"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
)

// Mount returns the name under which a pod, or the pods of a workload, have a claim of their namespace, or "". For a
// StatefulSet's own claim it also returns the replica's ordinal.
func Mount(obj tree, claim string) (volume, ordinal string) {
	for _, template := range fields.Items(obj, "spec", "volumeClaimTemplates") {
		name := fields.Text(template, "metadata", "name")
		rest, has := strings.CutPrefix(claim, name+"-"+fields.Text(obj, "metadata", "name")+"-")
		if n, err := strconv.ParseUint(rest, 10, 31); has && err == nil && strconv.FormatUint(n, 10) == rest {
			return name, rest
		}
	}
	for _, v := range fields.Items(podspec.Spec(obj), "volumes") {
		if fields.Text(v, "persistentVolumeClaim", "claimName") == claim {
			return fields.Text(v, "name"), ""
		}
	}
	return "", ""
}
