package cli

import (
	"github.com/davit/davit/contrib/internal/terminal"
	"github.com/davit/davit/contrib/progress"
	"github.com/davit/davit/release"
)

type display struct{ *progress.Display }

func (d display) warn(text string)      { d.Warn(text) }
func (d display) hint(text string)      { d.Hint(text) }
func (d display) begin(title string)    { d.Begin(title) }
func (d display) event(e release.Event) { d.Event(e) }

func clean(text string) string   { return terminal.Clean(text) }
func oneLine(text string) string { return terminal.OneLine(text) }
