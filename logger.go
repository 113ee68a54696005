package davit

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
)

// Logger takes a line for each event: objects and progress at debug level, steps at info, and warnings and
// failures at warn. A *slog.Logger fits. This interface will not gain methods.
type Logger interface {
	Log(ctx context.Context, level slog.Level, msg string, args ...any)
}

// Printf makes a Logger of a function such as log.Printf, t.Logf or a logger's Infof. It is given every level.
func Printf(f func(format string, args ...any)) Logger { return printf(f) }

type printf func(format string, args ...any)

func (f printf) Log(_ context.Context, _ slog.Level, msg string, args ...any) {
	var line strings.Builder
	line.WriteString(msg)
	for i := 0; i+1 < len(args); i += 2 {
		fmt.Fprintf(&line, " %v=%v", args[i], args[i+1])
	}
	if f != nil {
		f("%s", line.String())
	}
}
