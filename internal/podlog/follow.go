package podlog

import (
	"bufio"
	"context"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
)

const (
	// A follower looks for new containers this often at first, and less and less so.
	firstInterval, lastInterval = 100 * time.Millisecond, 2 * time.Second
	// lastWords is how long the rest of the logs may take once the task has ended.
	lastWords = 10 * time.Second
	// longestLine is the size of the pieces that a longer line comes in.
	longestLine = 64 << 10
	// Dropped begins the body of a success by which a kubelet says that it no longer has a log.
	Dropped = "unable to retrieve container logs for "
)

// Follower reports the lines of a Pod, or of a Job's pods, masked.
type Follower struct {
	Secrets *Secrets
	Task    kube.Ref
	UID     types.UID
	// Selector is that in a Job's manifest, if it has one.
	Selector labels.Set
	// Line and Missed may be called concurrently. Missed says why there are lines that are not reported.
	Line   func(pod, container, text string)
	Missed func(error)

	scrubbers map[types.UID]*mask.Scrubber
	tails     map[life]*tail
	readers   parallel.Group
}

// life is one run of a container.
type life struct {
	pod       types.UID
	container string
	restarts  int32
}

// tail is how far the log of a life has been read. Only a reader that has set busy changes the rest.
type tail struct {
	pod, container string
	stream         *mask.Stream
	offset         int64
	busy, done     atomic.Bool
}

// During follows the logs while await runs, and then reads them to their end.
func (f *Follower) During(ctx context.Context, await func() error) error {
	f.scrubbers, f.tails = map[types.UID]*mask.Scrubber{}, map[life]*tail{}
	following, stop := context.WithCancel(ctx)
	var watcher parallel.Group
	watcher.Go(func() error {
		for interval := firstInterval; following.Err() == nil; interval = min(interval*5/4, lastInterval) {
			f.look(ctx, following, false)
			select {
			case <-following.Done():
			case <-time.After(interval):
			}
		}
		return f.readers.Wait()
	})
	err := func() error {
		defer func() { _ = watcher.Wait() }() // no reader returns an error
		defer stop()
		return await()
	}()
	if !errors.Is(ctx.Err(), context.Canceled) { // a task that timed out has the most to say
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
		defer cancel()
		f.look(ctx, ctx, true)
		_ = f.readers.Wait()
	}
	if err == nil && len(f.scrubbers) == 0 {
		f.Missed(errors.New("none of its pods could be read before it was gone"))
	}
	for _, t := range f.tails {
		f.report(t, t.stream.End())
	}
	return err
}

func (f *Follower) pods(ctx context.Context) ([]corev1.Pod, error) {
	api := f.Secrets.API
	pods := api.Cluster.Typed().CoreV1().Pods(f.Task.Namespace)
	return apiserver.Call(ctx, api, func() ([]corev1.Pod, error) {
		if object.Is(f.Task, object.Pod) {
			pod, err := pods.Get(ctx, f.Task.Name, metav1.GetOptions{})
			if err != nil || pod.UID != f.UID {
				return nil, err
			}
			return []corev1.Pod{*pod}, nil
		}
		selector := f.Selector
		if len(selector) == 0 {
			selector = labels.Set{"controller-uid": string(f.UID)}
		}
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
			return !slices.ContainsFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == f.UID })
		}), nil
	})
}

// look starts a reader for each log that may have more. Secrets are read under ctx, and all else under reading.
func (f *Follower) look(ctx, reading context.Context, last bool) {
	pods, err := f.pods(reading)
	if err != nil && !apierrors.IsNotFound(err) && (last || reading.Err() == nil) {
		f.Missed(err)
	}
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			between := c.State.Waiting != nil && c.LastTerminationState.Terminated != nil
			if (c.State.Running == nil && c.State.Terminated == nil && !between) || !f.learn(ctx, &pod) {
				continue
			}
			if c.RestartCount > 0 && !between {
				f.read(reading, &pod, c.RestartCount-1, corev1.PodLogOptions{Container: c.Name, Previous: true})
			}
			f.read(reading, &pod, c.RestartCount, corev1.PodLogOptions{Container: c.Name, Follow: c.State.Running != nil && !last})
		}
	}
}

// learn reports whether the pod's logs can be masked.
func (f *Follower) learn(ctx context.Context, pod *corev1.Pod) bool {
	if _, asked := f.scrubbers[pod.UID]; !asked {
		spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod.Spec)
		if err == nil {
			err = f.Secrets.Learn(ctx, pod.Namespace, spec)
		}
		if f.scrubbers[pod.UID] = nil; err == nil {
			f.scrubbers[pod.UID] = f.Secrets.API.Mask.Scrubber()
		} else {
			f.Missed(err)
		}
	}
	return f.scrubbers[pod.UID] != nil
}

// read goes on with a log unless that is under way. A stream may break off, so it is whole only after a read that does not follow.
func (f *Follower) read(ctx context.Context, pod *corev1.Pod, restarts int32, options corev1.PodLogOptions) {
	id := life{pod.UID, options.Container, restarts}
	if f.tails[id] == nil {
		f.tails[id] = &tail{pod: pod.Name, container: options.Container, stream: f.scrubbers[pod.UID].Stream()}
	}
	t := f.tails[id]
	if t.busy.Load() || t.done.Load() {
		return
	}
	t.busy.Store(true)
	reader := func() error {
		defer t.busy.Store(false)
		switch err := f.copy(ctx, t, options); {
		case err == nil && !options.Follow:
			t.done.Store(true)
			f.report(t, t.stream.End())
		case apierrors.IsForbidden(err), err != nil && !options.Follow && !errors.Is(ctx.Err(), context.Canceled):
			f.Missed(err)
		}
		return nil
	}
	if options.Follow {
		f.readers.Go(reader)
	} else {
		_ = reader() // so that containers that have ended are reported in their order
	}
}

func (f *Follower) copy(ctx context.Context, t *tail, options corev1.PodLogOptions) error {
	body, err := f.Secrets.API.Cluster.Typed().CoreV1().Pods(f.Task.Namespace).GetLogs(t.pod, &options).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	lines := bufio.NewReaderSize(body, longestLine)
	_, err = io.CopyN(io.Discard, lines, t.offset)
	for err == nil {
		var text string
		// Half a line is read again, unless it is the last.
		if text, err = nextLine(lines); text != "" && (err == nil || (!options.Follow && !strings.HasPrefix(text, Dropped))) {
			t.offset += int64(len(text))
			f.report(t, t.stream.Add(strings.TrimSuffix(text, "\n")))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// nextLine returns a line, or as much of it as fits in the buffer and the rest of that character.
func nextLine(r *bufio.Reader) (string, error) {
	line, err := r.ReadSlice('\n')
	text := string(line)
	if !errors.Is(err, bufio.ErrBufferFull) {
		return text, err
	}
	for range utf8.UTFMax - 1 {
		if next, err := r.Peek(1); err == nil && !utf8.RuneStart(next[0]) {
			text += string(next)
			_, _ = r.Discard(1) // it is in the buffer
		}
	}
	return text, nil
}

func (f *Follower) report(t *tail, lines []string) {
	for _, line := range lines {
		f.Line(t.pod, t.container, line)
	}
}
