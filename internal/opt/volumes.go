package opt

import "k8s.io/apimachinery/pkg/runtime/schema"

// Volumes is for the data in claims.
type Volumes struct {
	// Mover is set by the options of backup/volume, which no other package imports. It is a data.Mover.
	Mover interface{ MovesData() }
	// Copy is how a save copies, or empty if it does not.
	Copy        string
	HelperImage string
	// IdleOwners are kinds whose controller is known to be stopped, and so cannot scale a workload back.
	IdleOwners []schema.GroupKind
}
