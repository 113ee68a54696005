package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
)

// The chart has no background, and its colours are middle tones that show on white and on black.
const (
	chartWidth, barLeft, barRoom = 760, 170, 520
	barHeight, barGap, groupGap  = 15, 3, 14
	textColour, davitColour      = "#737c87", "#2f81f7"
)

// chart draws davit, Helm and Flux at the largest size and latency at which davit has a peer.
func (r results) chart() ([]byte, error) {
	var at cell
	for _, c := range r.settings(sceneWorkload) {
		has := func(t tool) bool {
			return slices.ContainsFunc(workloadSteps, func(s step) bool { _, ok := r.median(c.of(t, s)); return ok })
		}
		if c.Objects > at.Objects && has(toolDavit) && (has(toolHelm) || has(toolFlux)) {
			at = c
		}
	}
	if at.Objects == 0 {
		return nil, errors.New("the chart needs results for davit and for Helm or Flux on the same workload")
	}
	colours := map[tool]string{toolDavit: davitColour, toolHelm: "#8b949e", toolFlux: "#c69a4a"}
	shown := []tool{toolDavit, toolHelm, toolFlux}
	var longest float64
	for _, s := range workloadSteps {
		for _, t := range shown {
			f, _ := r.median(at.of(t, s))
			longest = max(longest, f.Seconds)
		}
	}

	var body strings.Builder
	text := func(x float64, y int, attributes, s string) {
		fmt.Fprintf(&body, "<text x=\"%.1f\" y=\"%d\" %s>%s</text>\n", x, y, attributes, s)
	}
	title := fmt.Sprintf("%s objects, %s: seconds, shorter is better", count(float64(at.Objects)), distance(at.Latency))
	text(8, 22, `font-size="16" font-weight="bold"`, title)
	y := 42
	for _, s := range workloadSteps {
		top := y
		for _, t := range shown {
			f, ok := r.median(at.of(t, s))
			if !ok {
				continue
			}
			width, label, style := max(1.5, f.Seconds/longest*barRoom), number(f.Seconds)+" s", ""
			if t == toolDavit {
				style = `font-weight="bold" fill="` + davitColour + `"`
				if helm, ok := r.median(at.of(toolHelm, s)); ok {
					label += fmt.Sprintf(", %s× Helm's speed", number(helm.Seconds/f.Seconds))
				}
			}
			text(barLeft-8, y+12, `text-anchor="end" `+style, t.title())
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"2\" fill=\"%s\"/>\n", barLeft, y, width, barHeight, colours[t])
			if width > barRoom*2/3 && t == toolDavit { // the long label would run off the edge
				label = number(f.Seconds) + " s"
			}
			text(barLeft+width+6, y+12, style, label)
			y += barHeight + barGap
		}
		if y > top {
			text(8, top+12, `font-size="14" font-weight="bold"`, s.title())
			y += groupGap
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13" fill="%[3]s">`+"\n<title>%[4]s</title>\n%[5]s</svg>\n",
		chartWidth, y, textColour, title, body.String()), nil
}
