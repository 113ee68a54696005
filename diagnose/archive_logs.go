package diagnose

import (
	"bytes"
	"context"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/podlog"
	"github.com/davit/davit/kube"
)

const (
	// leastLog is what each log may have, however many there are.
	leastLog = 2 << 10
	// logTime keeps a node that does not answer from holding up the logs of the others.
	logTime = 30 * time.Second
)

// podLog is the output of one run of a container.
type podLog struct {
	pod       kube.Ref
	container string
	previous  bool
	// text is masked, and nil if there is none to be had.
	text []byte
}

func (l *podLog) path() string {
	if l.previous {
		return path.Join("logs", l.pod.Namespace, l.pod.Name, l.container+".previous.log")
	}
	return path.Join("logs", l.pod.Namespace, l.pod.Name, l.container+".log")
}

func containerStatuses(pod fields.Tree) []fields.Tree {
	return slices.Concat(fields.Items(pod, "status", "initContainerStatuses"), fields.Items(pod, "status", "containerStatuses"))
}

// logsOf returns a log for each run of a pod's containers that the node may still have.
func logsOf(ref kube.Ref, pod fields.Tree) (logs []*podLog) {
	for _, status := range containerStatuses(pod) {
		name, ranBefore := fields.Text(status, "name"), fields.Map(status, "lastState", "terminated") != nil
		if ranBefore || fields.Map(status, "state", "waiting") == nil {
			logs = append(logs, &podLog{pod: ref, container: name})
		}
		if ranBefore {
			logs = append(logs, &podLog{pod: ref, container: name, previous: true})
		}
	}
	return logs
}

// readLogs gives each log of the pods that are safe an equal share of the room.
func (c *collector) readLogs(ctx context.Context, room int64) (logs []*podLog) {
	for _, ref := range sortedRefs(c.objects) {
		switch {
		case c.safePods[ref]:
			logs = append(logs, logsOf(ref, c.objects[ref])...)
		case c.blind && object.Is(ref, object.Pod):
			c.miss("the logs and messages of "+ref.String(), errors.New("the secret values in the records cannot be masked"))
		}
	}
	share := max(leastLog, int(room)/max(1, len(logs))-entryOverhead)
	eachOf(ctx, c, logs, func(l *podLog) { c.miss(l.path(), c.readLog(ctx, l, share)) })
	return logs
}

// readLog keeps what it has got, even with an error.
func (c *collector) readLog(ctx context.Context, l *podLog, share int) error {
	ctx, cancel := apiserver.WithTimeout(ctx, logTime)
	defer cancel()
	const shortLine = 16
	lines := share / shortLine
	options := &corev1.PodLogOptions{Container: l.container, Previous: l.previous, TailLines: new(int64(lines))}
	body, err := c.env.API.Cluster.Typed().CoreV1().Pods(l.pod.Namespace).GetLogs(l.pod.Name, options).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	end := &lastBytes{most: share}
	_, err = io.Copy(end, body)
	if bytes.HasPrefix(end.kept, []byte(podlog.Dropped)) {
		return errors.New("the node no longer has it")
	}
	// Masking comes before the last cut, and knows the halves of a value that the first may have left.
	text := c.scrubber.Excerpt(string(end.kept))
	cut := end.cut || len(text) > share || strings.Count(text, "\n") >= lines
	if l.text = []byte(strings.ToValidUTF8(text[max(0, len(text)-share):], "")); cut && err == nil {
		return errors.New("only its end fits in the archive")
	}
	return err
}

// lastBytes keeps the end of what is written to it, with as much again before the most that is wanted.
type lastBytes struct {
	kept []byte
	most int
	cut  bool
}

func (b *lastBytes) Write(p []byte) (int, error) {
	if b.kept = append(b.kept, p...); len(b.kept) > 3*b.most {
		b.kept, b.cut = slices.Clone(b.kept[len(b.kept)-2*b.most:]), true
	}
	return len(p), nil
}
