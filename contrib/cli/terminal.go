package cli

import "github.com/davit/davit/contrib/internal/terminal"

func clean(text string) string   { return terminal.Clean(text) }
func oneLine(text string) string { return terminal.OneLine(text) }
