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
// so an option replaces a map or slice and never changes one in place.
type Settings struct {
	// The client's alone.
	Storage      storage.Driver
	FieldManager string
	Concurrency  int
	MaxHistory   int
	LockTTL      time.Duration
	// NoClient stands for a client that is nil, so that each call can say so.
	NoClient bool

	// For every verb.
	Logger         Logger
	Events         func(release.Event)
	Timeout        time.Duration
	LockTimeout    *time.Duration
	DryRun         bool
	Diff           bool
	Wait           bool
	WaitOptions    []wait.Option
	Hooks          bool
	Description    string
	Annotations    map[string]string
	Owner          string
	OverwriteOwner bool
	AllowDataLoss  bool
	DataLossKinds  []string
	Approve        func(context.Context, *release.Plan) error
	PlanDigest     string

	// For install, upgrade and rollback.
	Adoption         release.Adoption
	ForceConflicts   bool
	Recreate         bool
	Restart          bool
	Preflight        bool
	CleanupOnFailure bool

	// For install and upgrade.
	Values          manifest.Values
	Labels          map[string]string
	CreateNamespace bool
	SkipCRDs        bool
	Atomic          bool

	// For upgrade.
	Install      bool
	ValuesPolicy int
	// BeforeWrite is called under the lock, after approval and before the first write.
	BeforeWrite func(context.Context, release.Key) (warnings []string, err error)

	// For uninstall.
	KeepHistory bool
	KeepObjects bool
	Propagation string

	// For a backup's handle, and for saving.
	BackupStorage storage.Driver
	Existing      string
	AllowPartial  bool
	// AllowDamaged is AllowPartial for damaged revisions alone.
	AllowDamaged bool

	// For restoring.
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
		FieldManager: "davit", Concurrency: 32, MaxHistory: 10, LockTTL: 15 * time.Second,
		Timeout: 5 * time.Minute, Wait: true, Hooks: true,
		Adoption: release.AdoptNone, ForceConflicts: true, Preflight: true,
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
func (s *Settings) QueueTime() time.Duration {
	if s.LockTimeout != nil {
		return *s.LockTimeout
	}
	return s.Timeout
}
