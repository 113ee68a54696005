package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// Reporter is the boundary between a call and its caller's logger and event callback.
// Whatever crosses it, and the error that the call returns, is masked.
type Reporter struct {
	Mask mask.Masker

	subject   release.Key
	operation release.Operation
	options   *opt.Settings
}

// NewReporter returns the reporter of one call.
func NewReporter(key release.Key, operation release.Operation, s *opt.Settings) *Reporter {
	return &Reporter{subject: key, operation: operation, options: s}
}

// Emit reports an event. A message that quotes the server or a pod must have gone through Mask.
func (r *Reporter) Emit(ctx context.Context, e release.Event) {
	logger, events := r.options.Logger, r.options.Events
	if logger == nil && events == nil {
		return
	}
	e.Time, e.Key, e.Operation, e.Err = time.Now(), r.subject, r.operation, r.Mask.Error(e.Err)
	if logger != nil {
		logger.Log(ctx, levelOf(e), e.String(), "operation", string(e.Operation), "name", e.Key.String())
	}
	if events != nil {
		events(e)
	}
}

// Finish reports the end of the call, and returns its error masked.
func (r *Reporter) Finish(ctx context.Context, err error) error {
	err = r.Mask.Error(err)
	r.Emit(ctx, release.Event{Type: release.EventFinished, Err: err})
	return err
}

// Queued is a record.Claim's callback.
func (r *Reporter) Queued(ctx context.Context) func(*release.LockedError) {
	return func(locked *release.LockedError) {
		r.Emit(ctx, release.Event{Type: release.EventQueued, Message: locked.Error()})
	}
}

// Waiter returns a waiter with the call's options, and then extra, that reports its progress as events.
func (r *Reporter) Waiter(ctx context.Context, cluster *kube.Cluster, extra ...wait.Option) *wait.Waiter {
	var options []wait.Option
	if r.options.Logger != nil || r.options.Events != nil {
		options = append(options, wait.WithProgress(func(s wait.Status) {
			r.Emit(ctx, release.Event{Type: release.EventProgress, Ref: s.Ref, State: s.State, Message: r.Mask.Text(s.Message)})
		}))
	}
	return wait.New(cluster, append(append(options, r.options.WaitOptions...), extra...)...)
}

func levelOf(e release.Event) slog.Level {
	switch {
	case e.Err != nil, e.Type == release.EventWarning:
		return slog.LevelWarn
	case e.Type == release.EventObject, e.Type == release.EventProgress:
		return slog.LevelDebug
	}
	return slog.LevelInfo
}
