package backup

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

type tree = fields.Tree

func isEvent(gk schema.GroupKind) bool {
	return gk.Kind == "Event" && (gk.Group == "" || gk.Group == "events.k8s.io")
}

// groupOf returns what an object shares with all that one list covers.
func groupOf(ref kube.Ref) kube.Ref {
	ref.Name = ""
	return ref
}
