package volume

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

// identity is whom a helper runs as where root is not allowed. Nil stands for root.
type identity struct {
	user   int64
	group  *int64
	groups []int64
}

func (id *identity) String() string {
	return fmt.Sprintf("user %d, as whom the helper pod runs since the namespace does not allow root", id.user)
}

// identityOf returns the user of a claim's workload, or nil if there is none but root to be found. Where the manifest leaves
// it to the image, a running pod is asked, or else the saved files tell.
func (c *call) identityOf(ctx context.Context, model *user, claim kube.Ref, saved *data.Contents) *identity {
	container := model.container(claim)
	pod, own := cmp.Or(model.spec.SecurityContext, &corev1.PodSecurityContext{}), cmp.Or(container.SecurityContext, &corev1.SecurityContext{})
	id := &identity{user: *cmp.Or(own.RunAsUser, pod.RunAsUser, new(int64)), group: cmp.Or(own.RunAsGroup, pod.RunAsGroup), groups: slices.Clone(pod.SupplementalGroups)}
	if pod.FSGroup != nil {
		id.groups = append(id.groups, *pod.FSGroup)
	}
	if (id.user == 0 || id.group == nil) && saved == nil && model.running() {
		if user, group, known := c.askID(ctx, model, container.Name); known {
			id.user, id.group = user, &group
		}
	}
	if saved != nil {
		// A pod may have any groups, and needs those of the files to give them.
		for _, owner := range sortedOwners(*saved) {
			id.user, id.groups = cmp.Or(id.user, owner.User), append(id.groups, owner.Group)
		}
	}
	if id.groups = slices.Compact(slices.Sorted(slices.Values(id.groups))); id.user == 0 {
		return nil
	}
	return id
}

// askID returns whom a running container runs as. Its status says so from Kubernetes 1.33, with a recent runtime.
func (c *call) askID(ctx context.Context, pod *user, container string) (user, group int64, known bool) {
	for _, status := range fields.Items(pod.Object, "status", "containerStatuses") {
		if linux := fields.Map(status, "user", "linux"); status["name"] == container && linux != nil {
			user, _ = linux["uid"].(int64)
			group, _ = linux["gid"].(int64)
			return user, group, true
		}
	}
	out := &complaints{}
	_ = c.exec(ctx, pod.ref, container, []string{"id"}, remotecommand.StreamOptions{Stdout: out, Stderr: io.Discard}, false) // the image may lack it
	text, _ := out.text()
	_, err := fmt.Sscanf(regexp.MustCompile(`\(.*?\)`).ReplaceAllString(text, ""), "uid=%d gid=%d", &user, &group)
	return user, group, err == nil
}

func sortedOwners(c data.Contents) []data.Owner {
	return slices.SortedFunc(maps.Keys(c.Owners), func(a, b data.Owner) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Group, b.Group))
	})
}

// checkOwns refuses files that the user could not make as they were.
func (id *identity) checkOwns(c data.Contents) error {
	if id == nil {
		return nil
	}
	for _, owner := range sortedOwners(c) {
		if owner.User != id.user {
			return errs.Invalid("%.200q belongs to user %d, and cannot be owned by %s", c.Owners[owner], owner.User, id)
		}
	}
	if c.Device != "" {
		return errs.Invalid("%.200q is a device, and cannot be made by %s", c.Device, id)
	}
	return nil
}
