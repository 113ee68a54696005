package davittest

import "github.com/davit/davit/internal/testcluster"

// Behavior is what the containers of an image do.
type Behavior string

// The behaviors. Each is compared with a real kubelet in davit's own tests.
const (
	// Ready is ready at once, or exits with 0 if its pod is meant to end, as a Job's is. It is the default.
	Ready Behavior = testcluster.ImageReady
	// Slow is Ready one to two seconds after its pod was created.
	Slow Behavior = testcluster.ImageSlow
	// Hangs runs, and neither becomes ready nor ends.
	Hangs Behavior = testcluster.ImageHeld
	// Crashes logs CrashLog and exits with 1. It is in CrashLoopBackOff, unless its pod's restart policy is Never.
	Crashes Behavior = testcluster.ImageCrashLoop
	// OutOfMemory is killed for its memory after one to two seconds, each time that it starts. A wait sees that only
	// with wait.WithSettle, or if the container has a readiness probe.
	OutOfMemory Behavior = testcluster.ImageOOM
	// NotFound cannot be pulled.
	NotFound Behavior = testcluster.ImagePullFailure
	// NeedsConfig is Ready once the ConfigMaps and Secrets in its environment exist.
	NeedsConfig Behavior = testcluster.ImageNeedsConfig
)

// CrashLog is the last line in the log of a container that Crashes.
const CrashLog = testcluster.CrashLog

// SetImage says what an image does until the test ends, in pods that exist too. The image is written as in the manifests.
// Without a tag or digest it stands for all, but for those that are set themselves.
//
// It holds in the test's Namespace and in every namespace that New did not make, such as one that an installer creates.
// So parallel tests can disagree about an image as long as each stays in its own.
func (c *Cluster) SetImage(image string, does Behavior) {
	c.t.Helper()
	switch does {
	case Ready, Slow, Hangs, Crashes, OutOfMemory, NotFound, NeedsConfig:
		c.images.Set(image, string(does))
	default:
		c.t.Fatalf("SetImage(%q, %q): use one of the package's behaviors, such as davittest.Crashes", image, does)
	}
}
