package wait

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/printable"
	"github.com/davit/davit/internal/retry"
)

const (
	explainBudget = 5 * time.Second
	maxCauses     = 3
	maxEvents     = 3
	logLines      = 10
	maxLogBytes   = 64 << 10
	// maxLogs bounds the requests for a group in which everything is broken.
	maxLogs = 20
)

// explain adds causes to the objects that are not ready. It has its own short budget, since the deadline may be what
// ended the wait; but a caller who cancels wants no more requests. Whatever cannot be read is left out.
func (r *run) explain(outer context.Context) {
	cancelled := func() bool { return errors.Is(outer.Err(), context.Canceled) }
	if cancelled() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(outer), explainBudget)
	defer cancel()
	defer context.AfterFunc(outer, func() {
		if cancelled() || r.goal == once {
			cancel()
		}
	})()
	var groups parallel.Group
	for _, g := range r.groups {
		groups.Go(func() error {
			g.explain(ctx)
			return nil
		})
	}
	_ = groups.Wait() // none returns an error
}

func (g *group) explain(ctx context.Context) {
	if g.kind.String() == kindNamespace {
		g.explainNamespaces(ctx)
	}
	objs := g.unready()
	if len(objs) == 0 {
		return
	}
	var deps dependents
	var events map[types.UID][]*corev1.Event
	var reads parallel.Group
	reads.Go(func() error {
		events = g.warnings(ctx, objs)
		return nil
	})
	for kind, f := range g.feeds(objs) {
		reads.Go(func() error {
			c, _, err := f.read(ctx)
			if err == nil {
				deps.apply(kind, c)
			}
			return err
		})
	}
	_ = reads.Wait() // what cannot be read is left out

	family := deps.family()
	var logs parallel.Group
	logs.SetLimit(inFlight)
	fetched := 0
	for _, it := range slices.SortedFunc(maps.Values(g.items), byPosition) {
		if it.obj == nil {
			continue
		}
		troubles := telling(it, family.troubles(it.obj), events[it.obj.GetUID()])
		if worst := worstOf(troubles); worst.severity == fatal && it.status.State == Progressing && g.checkFor(g.kind) == nil {
			it.status.State, it.status.Message = Failed, worst.Reason+": "+it.status.Message
		}
		if len(troubles) == 0 {
			continue
		}
		it.status.Causes = make([]Cause, len(troubles))
		for i, t := range troubles {
			it.status.Causes[i] = t.Cause
			it.status.Causes[i].Events = eventLines(events[t.about], t)
			if t.ran && fetched < maxLogs {
				fetched++
				logs.Go(func() error {
					it.status.Causes[i].Log = g.log(ctx, it.ref.Namespace, t)
					return nil
				})
			}
		}
	}
	_ = logs.Wait() // none returns an error
}

// telling picks the few troubles that say most: the gravest first, and one for all replicas that share it.
func telling(it *item, troubles []trouble, own []*corev1.Event) []trouble {
	slices.SortStableFunc(troubles, func(a, b trouble) int { return cmp.Compare(b.severity, a.severity) })
	if it.lasting != nil {
		troubles = slices.Insert(troubles, 0, *it.lasting)
	}
	if len(troubles) == 0 && len(own) > 0 {
		last := own[len(own)-1]
		return []trouble{{Cause: Cause{Reason: last.Reason, Message: last.Message}, about: it.obj.GetUID()}}
	}
	var picked []trouble
	for _, t := range troubles {
		alike := func(p trouble) bool { return p.Container == t.Container && p.Reason == t.Reason }
		if len(picked) < maxCauses && !slices.ContainsFunc(picked, alike) {
			picked = append(picked, t)
		}
	}
	return picked
}

// warnings returns the warning events that may concern the objects or their pods, oldest first.
func (g *group) warnings(ctx context.Context, objs []*unstructured.Unstructured) map[types.UID][]*corev1.Event {
	f := feed{source: g.wholeObjects(corev1.SchemeGroupVersion.WithResource("events"), g.namespace), fields: "type=Warning"}
	if !g.resource.Namespaced {
		f.source = g.wholeObjects(corev1.SchemeGroupVersion.WithResource("events"), metav1.NamespaceDefault)
	}
	if !hasPods(g.kind) {
		f.fields += ",involvedObject.kind=" + objs[0].GetKind()
	}
	c, _, _ := f.read(ctx)
	var events []*corev1.Event
	for _, obj := range c.objects {
		if e, err := convert[corev1.Event](obj.(*unstructured.Unstructured)); err == nil {
			events = append(events, e)
		}
	}
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	byObject := map[types.UID][]*corev1.Event{}
	for _, e := range events {
		byObject[e.InvolvedObject.UID] = append(byObject[e.InvolvedObject.UID], e)
	}
	return byObject
}

func lastSeen(e *corev1.Event) time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Time
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	}
	return e.CreationTimestamp.Time
}

func eventLines(events []*corev1.Event, t trouble) []string {
	var lines []string
	for _, e := range events {
		path, line := e.InvolvedObject.FieldPath, join(": ", e.Reason, e.Message)
		otherContainer := t.Container != "" && path != "" && !strings.HasSuffix(path, "{"+t.Container+"}")
		if !otherContainer && e.Message != t.Message && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-maxEvents):]
}

// log returns the last lines of the run that the trouble is about. The container may have been restarted since, and the
// kubelet soon drops the run before the last, so if one of the two has nothing, the other is asked for.
func (g *group) log(ctx context.Context, namespace string, t trouble) []string {
	lines := g.logOfRun(ctx, namespace, t, t.restarted)
	if len(lines) == 0 && (t.restarted || t.severity >= crashed) {
		return g.logOfRun(ctx, namespace, t, !t.restarted)
	}
	return lines
}

func (g *group) logOfRun(ctx context.Context, namespace string, t trouble, previous bool) []string {
	options := &corev1.PodLogOptions{Container: t.Container, Previous: previous, TailLines: new(int64(logLines))}
	data, err := retry.Get(ctx, func() ([]byte, error) {
		stream, err := g.cluster.Typed().CoreV1().Pods(namespace).GetLogs(t.Pod, options).Stream(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { _ = stream.Close() }()
		return io.ReadAll(io.LimitReader(stream, maxLogBytes))
	})
	// The kubelet reports a log that it has dropped in the body of a success.
	if err != nil || strings.HasPrefix(string(data), "unable to retrieve container logs for ") {
		return nil
	}
	var lines []string
	for line := range strings.Lines(string(data)) {
		// Half a line could hold half a secret, which nobody could recognise and mask.
		if len(data) == maxLogBytes && !strings.HasSuffix(line, "\n") {
			break
		}
		if line = printable.Line(strings.TrimRight(line, "\r\n")); line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-logLines):]
}

// explainNamespaces says what holds up a Namespace, which its metadata does not show.
func (g *group) explainNamespaces(ctx context.Context) {
	for _, it := range slices.SortedFunc(maps.Values(g.items), byPosition) {
		if it.status.State != Terminating {
			continue
		}
		obj, _ := g.getWhole(ctx, g.resource.GroupVersionResource, it.ref.Name)
		for _, c := range entries(obj, "status", "conditions") {
			if text(c, "status") == "True" {
				it.status.Causes = append(it.status.Causes, Cause{Reason: text(c, "reason"), Message: text(c, "message")})
			}
		}
	}
}
