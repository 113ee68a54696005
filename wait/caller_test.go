package wait_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

func TestPanicsReachTheCaller(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	mine := errors.New("mine")
	on := func(state wait.State) wait.Option {
		return wait.WithProgress(func(s wait.Status) {
			if s.State == state {
				panic(mine)
			}
		})
	}
	held, good, bad := s.apply(deployment("held", testcluster.ImageHeld)), s.apply(deployment("good", "nginx")), s.apply(deployment("bad", testcluster.ImageInvalid))
	other := written(s.apply(pod("other", testcluster.ImageHeld, "Always")))
	for name, c := range map[string]struct {
		obj    *unstructured.Unstructured
		option wait.Option
	}{
		"check":            {held, wait.WithCheck(kube.RefOf(held).GroupKind(), func(*unstructured.Unstructured) wait.Verdict { panic(mine) })},
		"first report":     {held, on(wait.Progressing)},
		"report of a pod":  {bad, on(wait.Failed)},
		"report, settling": {good, on(wait.Ready)},
		"rescue":           {held, wait.WithRescue(func(context.Context, []wait.Status) error { panic(mine) })},
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				require.ErrorIs(t, err, mine, name)
			}()
			_ = s.waiter(wait.WithSettle(time.Second), wait.WithGrace(0), c.option).Ready(s.ctx, written(c.obj), other)
		}()
	}
}

func TestNilArgumentsAreErrors(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	target := wait.Ref(kube.Ref{Kind: "Namespace", Name: s.ns})
	var none context.Context
	require.ErrorContains(t, s.waiter().Ready(none, target), "context")
	_, err := s.waiter().Status(none, target)
	require.ErrorContains(t, err, "context")
	for _, w := range []*wait.Waiter{nil, {}, wait.New(nil), wait.New(&kube.Cluster{})} {
		require.ErrorContains(t, w.Gone(s.ctx, target), "no cluster")
	}
	require.NoError(t, s.waiter(nil, wait.WithProgress(nil), wait.WithRescue(nil), wait.WithCheck(kube.Ref{Kind: "Namespace"}.GroupKind(), nil)).Ready(s.ctx, target))
}

func TestTimeoutSaysSoOnce(t *testing.T) {
	t.Parallel()
	for _, cause := range []error{context.DeadlineExceeded, fmt.Errorf("timed out after 3s: %w", context.DeadlineExceeded)} {
		require.Regexp(t, `^timed out [^\n]* waiting for:$`, (&wait.Error{Err: cause}).Error())
		require.NotContains(t, (&wait.Error{Err: cause}).Error()[1:], "timed out")
	}
}

func TestParseCheck(t *testing.T) {
	t.Parallel()
	obj := parse(t, `{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {phase: "a=b", conditions: [
		{type: Synced, status: "True"}, {type: Ready, status: "False"}, {type: Old, status: "False", observedGeneration: 1}]}}`)
	for rule, want := range map[string]wait.State{
		"exists": wait.Ready, "create": wait.Ready, "ready": wait.Progressing,
		"condition=synced": wait.Ready, "condition=Ready": wait.Progressing, "condition=Ready=false": wait.Ready,
		"condition=Old=False": wait.Progressing, "condition=Missing=False": wait.Progressing,
		"jsonpath={.status.phase}=a=b": wait.Ready, "jsonpath=.metadata.name=w": wait.Ready, "jsonpath='{.metadata.name}'=x": wait.Progressing,
		`jsonpath={.status.conditions[?(@.type=="Synced")].status}=True`: wait.Ready,
	} {
		check, err := wait.ParseCheck(rule)
		require.NoError(t, err, rule)
		require.Equal(t, want, check(obj).State, rule)
		require.Equal(t, wait.Absent, check(nil).State, rule)
	}
	for _, rule := range []string{"", "delete", "condition", "condition==True", "jsonpath={.a}", "jsonpath==x", "jsonpath={.a[}=x", `jsonpath=.a[?(@.b=="c")]`} {
		_, err := wait.ParseCheck(rule)
		require.Error(t, err, rule)
	}
}
