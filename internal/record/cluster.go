package record

import (
	"cmp"
	"fmt"
)

// Cluster identifies the cluster that a record or a saved plan is about.
type Cluster struct {
	// ID is empty if the writer was not allowed to read it.
	ID string `json:"id,omitempty"`
	// Server is the address by which the writer reached it, and Authority a digest of the certificates that it trusted.
	Server    string `json:"server,omitempty"`
	Authority string `json:"authority,omitempty"`
}

// Differs says how the cluster here is not known to be c, or returns "". Where an ID is lacking, the way to reach it
// has to be the same.
func (c Cluster) Differs(here Cluster) string {
	switch {
	case c.ID != "" && c.ID == here.ID:
		return ""
	case c.ID != "" && here.ID != "":
		return fmt.Sprintf("another cluster, %s, and this is %s", c, here)
	case c.Server != "" && c.Server == here.Server && c.Authority == here.Authority:
		return ""
	}
	return fmt.Sprintf("the cluster %s, and this may be another: it is %s, and only the right to get namespace kube-system could tell", c, here)
}

func (c Cluster) String() string {
	return fmt.Sprintf("%s (ID %s)", cmp.Or(c.Server, "an unknown address"), cmp.Or(c.ID, "unknown"))
}

// Is reports whether both are known to be one cluster.
func (c Cluster) Is(other Cluster) bool { return c.Differs(other) == "" }
