package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// screen decides what of the cluster's text may be shown. Known values are masked. While any is unknown, so is all
// the free text that it might be in.
type screen struct {
	scrubber *mask.Scrubber
	// doubtful says that some value is unknown, and blind that even the records' are.
	doubtful, blind bool
	// safePods have no value that is unknown.
	safePods object.Set
}

// mayQuote reports whether what is said about an object may hold an unknown value.
func (s *screen) mayQuote(ref kube.Ref) bool {
	return (s.doubtful && object.Custom(ref)) || (object.Is(ref, object.Pod) && !s.safePods[ref])
}

// scrub masks a decoded value, of the field with that name.
func (s *screen) scrub(name string, value any) any {
	switch v := value.(type) {
	case string:
		if name == "message" || name == "error" { // Kubernetes and davit cut those short
			return s.scrubber.Excerpt(v)
		}
		return s.scrubber.Text(v)
	case int64, float64:
		if text := fmt.Sprint(v); s.scrubber.Text(text) != text {
			return mask.Hidden
		}
	case []any:
		for i := range v {
			v[i] = s.scrub(name, v[i])
		}
	case fields.Tree:
		out := make(fields.Tree, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			shown := s.scrubber.Text(key)
			for _, taken := out[shown]; taken; _, taken = out[shown] {
				shown += strconv.Itoa(len(out))
			}
			out[shown] = s.scrub(key, v[key])
		}
		return out
	}
	return value
}

// blank masks every scalar within the fields of those names, or within all of the value if hidden is set.
func blank(value any, hidden bool, names ...string) any {
	switch v := value.(type) {
	case []any:
		for i := range v {
			v[i] = blank(v[i], hidden, names...)
		}
	case fields.Tree:
		for key := range v {
			v[key] = blank(v[key], hidden || slices.Contains(names, key), names...)
		}
	default:
		if hidden {
			return mask.Hidden
		}
	}
	return value
}

func (s *screen) screenObject(ref kube.Ref, obj fields.Tree) fields.Tree {
	delete(fields.Map(obj, "metadata", "annotations"), corev1.LastAppliedConfigAnnotation) // it may hold values that are long gone
	var names []string
	if s.doubtful || object.Is(ref, object.Secret) {
		names = append(names, "data", "binaryData", "annotations", "value", "args", "command")
	}
	if s.mayQuote(ref) {
		names = append(names, "message")
	}
	for key := range obj {
		unknown := s.doubtful && object.Custom(ref) && !slices.Contains([]string{"apiVersion", "kind", "metadata"}, key)
		obj[key] = blank(obj[key], unknown || slices.Contains(names, key), names...)
	}
	return obj
}

// screenHistory returns the latest first.
func (s *screen) screenHistory(history []release.Summary) []release.Summary {
	slices.Reverse(history)
	for i := range history {
		if s.doubtful { // the other lines quote pods
			history[i].Error, _, _ = strings.Cut(history[i].Error, "\n")
		}
	}
	return history
}

// screenStatuses leaves out the logs, which have files of their own.
func (s *screen) screenStatuses(statuses []wait.Status) []wait.Status {
	for i, status := range statuses {
		if s.mayQuote(status.Ref) {
			statuses[i].Message = mask.Hidden
		}
		for j, cause := range status.Causes {
			pod := kube.Ref{Kind: object.Pod, Namespace: status.Ref.Namespace, Name: cause.Pod}
			if status.Causes[j].Log = nil; s.mayQuote(status.Ref) || (cause.Pod != "" && !s.safePods[pod]) {
				status.Causes[j].Message, status.Causes[j].Events = mask.Hidden, nil
			}
		}
	}
	return statuses
}

func (s *screen) screenDrift(plan *release.Plan) *release.Plan {
	for _, change := range plan.Changes {
		for i, d := range change.Diff {
			if s.doubtful || object.Is(change.Ref, object.Secret) || strings.Contains(d.Path+d.Live, corev1.LastAppliedConfigAnnotation) {
				change.Diff[i].Live, change.Diff[i].Wanted = mask.Hidden, mask.Hidden
			}
		}
	}
	return plan
}

// archivedEvent is what an archive holds of an event.
type archivedEvent struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Object  string    `json:"object"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int32     `json:"count,omitempty"`
}

// screenEvents returns the latest first.
func (s *screen) screenEvents(events []corev1.Event) []archivedEvent {
	out := make([]archivedEvent, len(events))
	for i, e := range events {
		out[i] = archivedEvent{Time: e.CreationTimestamp.UTC(), Type: e.Type, Object: subjectOf(&e).String(), Reason: e.Reason, Message: e.Message, Count: e.Count}
		if e.Series != nil {
			out[i].Time, out[i].Count = e.Series.LastObservedTime.UTC(), e.Series.Count
		} else if !e.LastTimestamp.IsZero() {
			out[i].Time = e.LastTimestamp.UTC()
		}
		if s.mayQuote(subjectOf(&e)) {
			out[i].Message = mask.Hidden
		}
	}
	slices.SortStableFunc(out, func(a, b archivedEvent) int { return b.Time.Compare(a.Time) })
	return out
}
