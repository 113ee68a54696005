// Package opt holds what options set, and the sealed interfaces that say which verbs take which option.
package opt

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/wait"
)

// Logger is davit.Logger.
type Logger interface {
	Log(ctx context.Context, level slog.Level, msg string, args ...any)
}

// Settings is the sum of the client's, the constructor's and the call's options. It is copied by value,
// so an option replaces a map or slice and never changes one in place. Each step is given only its own part.
type Settings struct {
	Call
	Planning
	Executing
	Saving
	Restoring
	Volumes Volumes

	// The client's alone.
	Storage     storage.Driver
	Concurrency int
	// RequireSameCluster refuses records that are about another cluster.
	RequireSameCluster bool
	// NoClient stands for a client that is nil, so that each call can say so.
	NoClient bool

	// For upgrade.
	Install      bool
	ValuesPolicy int
}

// Call is what a session needs.
type Call struct {
	Logger      Logger
	Events      func(release.Event)
	Timeout     time.Duration
	LockTimeout *time.Duration
	LockTTL     time.Duration
	DryRun      bool
	Wait        bool
	WaitOptions []wait.Option
	Approve     func(context.Context, *release.Plan) error
	PlanDigest  string
	Logs        bool
	// Stack and Cluster go into each event of a stack's run.
	Stack, Cluster string
}

// Metadata is what a caller says about a revision.
type Metadata struct {
	Description    string
	Annotations    map[string]string
	Labels         map[string]string
	Owner          string
	OverwriteOwner bool
}

// Planning is what decides a plan.
type Planning struct {
	Metadata
	FieldManager    string
	Values          manifest.Values
	Hooks           bool
	Diff            bool
	Preflight       bool
	Adoption        release.Adoption
	ForceConflicts  bool
	Recreate        bool
	Restart         bool
	CreateNamespace bool
	SkipCRDs        bool
	MigrateStored   bool
	AllowDataLoss   bool
	DataLossKinds   []string
	Test            bool
	TestFilters     []string

	NoDowngrade      bool
	RequiredVersions []string

	// For uninstall.
	KeepHistory bool
	KeepObjects bool
	Propagation string
}

// Executing is what matters only once there is a plan.
type Executing struct {
	MaxHistory       int
	Atomic           bool
	CleanupOnFailure bool
	// BeforeWrite is called under the lock, after approval and before the first write.
	BeforeWrite func(context.Context, release.Key) (warnings []string, err error)
}

// Saving is for a backup's handle, and for saving.
type Saving struct {
	BackupStorage storage.Driver
	Existing      string
	AllowPartial  bool
	// AllowDamaged is AllowPartial for damaged revisions alone.
	AllowDamaged bool
}

// Restoring is for restoring.
type Restoring struct {
	Overwrite     bool
	RestoreStatus bool
	SkipReleases  bool
	NamespaceMap  map[string]string
	Transformers  []manifest.Transformer
	Filter        func(kube.Ref) bool
	Impersonate   func(*unstructured.Unstructured) (rest.ImpersonationConfig, error)
}

// Defaults returns the settings that hold where no option says otherwise.
func Defaults() Settings {
	return Settings{
		Concurrency: 32,
		Call:        Call{Timeout: 5 * time.Minute, LockTTL: 15 * time.Second, Wait: true},
		Planning:    Planning{FieldManager: "davit", Hooks: true, Adoption: release.AdoptNone, ForceConflicts: true, Preflight: true},
		Executing:   Executing{MaxHistory: 10},
	}
}

// With returns s with the options applied in order. A nil option is skipped.
func With[O Option](s Settings, options ...O) Settings {
	for _, o := range options {
		if Option(o) != nil {
			o.apply(&s)
		}
	}
	return s
}

// QueueTime is how long a run may wait for a lock.
func (s Call) QueueTime() time.Duration {
	if s.LockTimeout != nil {
		return *s.LockTimeout
	}
	return s.Timeout
}

// MayChange reports whether the call may change a release that has this owner.
func (m Metadata) MayChange(owner string) bool {
	return owner == "" || owner == m.Owner || m.OverwriteOwner
}
