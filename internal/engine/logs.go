package engine

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/podlog"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func (j *job) secrets() *podlog.Secrets {
	s := &podlog.Secrets{API: j.api, Recorded: object.Set{}}
	for _, o := range j.plan.Rendering.WithTests() {
		s.Recorded[o.Ref] = object.Is(o.Ref, object.Secret) && !o.CreateOnly && !o.HasPlaceholder()
	}
	return s
}

// withLogs reports what a hook prints while it is awaited, if the caller has asked for that.
func (j *job) withLogs(ctx context.Context, t *task, await func() error) error {
	if !j.Logs || !j.Heard() || t.Live == nil || !t.Is(object.Job, object.Pod) {
		return await()
	}
	f := &podlog.Follower{
		Secrets: j.secrets(), Task: t.Ref, UID: t.Live.UID, Selector: fields.Strings(t.Want.Tree(), "spec", "selector", "matchLabels"),
		Line: func(pod, container, text string) {
			j.Emit(ctx, release.Event{Type: release.EventLog, Ref: t.Ref, Pod: pod, Container: container, Message: text})
		},
		Missed: func(err error) { j.Warn(ctx, "%s: not all of its logs are shown: %v", t.Ref, j.Mask.Error(err)) },
	}
	return f.During(ctx, await)
}

// screenLogs hides, in the logs that a failed wait quotes, the Secrets that those pods use.
func (j *job) screenLogs(ctx context.Context, tasks []*task, failure error) {
	unready := &wait.Error{}
	errors.As(failure, &unready)
	j.secrets().Screen(ctx, unready.Statuses, func(ref kube.Ref) (fields.Tree, error) {
		if i := slices.IndexFunc(tasks, func(t *task) bool { return t.Ref == ref && t.Want != nil }); i >= 0 {
			return tasks[i].Want.Tree(), nil
		}
		return nil, nil // it is of a hook that has run within the wait, and has been screened
	})
}
