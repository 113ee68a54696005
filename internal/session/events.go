package session

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// Heard reports whether anybody receives the events.
func (s *Session) Heard() bool { return s.Logger != nil || s.Events != nil }

// Emit reports an event. A message that quotes the server or a pod must have gone through Mask.
func (s *Session) Emit(ctx context.Context, e release.Event) {
	if !s.Heard() {
		return
	}
	e.Time, e.Key, e.Operation, e.Err = time.Now(), s.Key, s.Operation, s.Mask.Error(e.Err)
	e.Stack, e.Cluster = s.Stack, s.Cluster
	if s.Logger != nil {
		s.Logger.Log(ctx, levelOf(e), e.String(), "operation", string(e.Operation), "name", e.Key.String())
	}
	if s.Events != nil {
		s.Events(e)
	}
}

func levelOf(e release.Event) slog.Level {
	switch {
	case e.Err != nil, e.Type == release.EventWarning:
		return slog.LevelWarn
	case e.Type == release.EventObject, e.Type == release.EventProgress, e.Type == release.EventBytes:
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

// Warn reports a warning and keeps it, unless the call has given it before.
func (s *Session) Warn(ctx context.Context, format string, args ...any) {
	warning := s.Mask.Marked(fmt.Sprintf(format, args...))
	s.mu.Lock()
	known := slices.Contains(s.warnings, warning)
	if !known {
		s.warnings = append(s.warnings, warning)
	}
	s.mu.Unlock()
	if !known {
		s.Emit(ctx, release.Event{Type: release.EventWarning, Message: warning})
	}
}

// Warnings returns the call's warnings so far.
func (s *Session) Warnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.warnings)
}

// Finish reports the end of the call, and returns its error masked.
func (s *Session) Finish(ctx context.Context, err error) error {
	err = s.Mask.Error(err)
	s.Emit(ctx, release.Event{Type: release.EventFinished, Err: err})
	return err
}

// Waiter returns a waiter with the call's options, and then extra, that reports its progress as events.
func (s *Session) Waiter(ctx context.Context, cluster *kube.Cluster, extra ...wait.Option) *wait.Waiter {
	var options []wait.Option
	if s.Heard() {
		options = append(options, wait.WithProgress(func(status wait.Status) {
			s.Emit(ctx, release.Event{Type: release.EventProgress, Ref: status.Ref, State: status.State, Message: s.Mask.Text(status.Message)})
		}))
	}
	return wait.New(cluster, slices.Concat(options, s.WaitOptions, extra)...)
}
