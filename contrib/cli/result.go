package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// outcome is the result of a run in JSON and YAML. It leaves out the notes, in which charts quote values.
type outcome struct {
	Release release.Summary `json:"release,omitzero"`
	Plan    *release.Plan   `json:"plan"`
	Changed bool            `json:"changed"`
	// Leftovers are what an uninstall has left, and Purge is the command that deletes them.
	Leftovers []release.Change     `json:"leftovers,omitempty"`
	Purge     string               `json:"purge,omitempty"`
	Tests     []release.TestResult `json:"tests,omitempty"`
	problem
}

// problem is the part of a result that says why the command failed.
type problem struct {
	Error string `json:"error,omitempty"`
	// Unready explains a wait that failed.
	Unready []wait.Status `json:"unready,omitempty"`
}

func problemOf(err error) problem {
	if err == nil {
		return problem{}
	}
	return problem{Error: redact(err.Error()), Unready: unready(err)}
}

func outcomeOf(res *release.Result, err error) outcome {
	o := outcome{problem: problemOf(err)}
	if res != nil {
		if o.Plan, o.Changed, o.Tests = res.Plan, res.Changed, res.Tests; res.Release.Revision > 0 {
			o.Release = res.Release
		}
	}
	return o
}

// report prints the result of a run, if there is one, and returns the run's error.
func (s *session) report(key release.Key, f *runFlags, res *release.Result, err error) error {
	if res == nil {
		return err
	}
	o := outcomeOf(res, err)
	if err == nil && !f.dryRun {
		o.Leftovers, o.Purge = res.Leftovers, s.purgeLine(key, res.Leftovers)
	}
	show(s.out, o, func() {
		if f.dryRun {
			s.out.plan(res.Plan, err)
			return
		}
		if f.diff {
			s.out.diff(res.Plan)
		}
		if s.out.run(key, res, err); o.Purge != "" {
			s.out.line("To delete what is kept, with its data:\n  %s", o.Purge)
		}
	})
	for _, c := range res.Plan.Changes {
		if c.Action == release.ActionKeep && strings.Contains(c.Reason, dataLossWords) && err == nil && o.Purge == "" && !s.given("allow-data-loss") {
			s.progress.Hint("--allow-data-loss deletes what is kept for its data")
			break
		}
	}
	return err
}

// plan writes what a dry run found. A plan that was refused has no digest worth passing on.
func (p *printer) plan(plan *release.Plan, refusal error) {
	if p.preview(plan); refusal == nil {
		p.field("DIGEST", plan.Digest)
	}
}

func (p *printer) run(key release.Key, res *release.Result, err error) {
	rev := res.Release
	rev.Namespace, rev.Name = key.Namespace, key.Name
	switch {
	case res.Plan.Operation != release.OperationUninstall || err != nil:
		p.summary(rev)
	case res.Changed:
		p.line("release %q uninstalled", key.Name)
	default:
		p.line("release %q is not installed in namespace %s", key.Name, key.Namespace)
		return
	}
	switch p.tests(res.Tests); {
	case !res.Changed:
		p.field("CHANGES", "none")
		return
	case err != nil:
		p.field("PLANNED", res.Plan.String())
		return
	}
	p.field("CHANGES", res.Plan.String())
	p.kept(slices.Concat(res.Plan.Changes, res.Leftovers))
	if res.Notes != "" {
		p.line("NOTES:\n%s", res.Notes)
	}
}

func (p *printer) summary(rev release.Summary) {
	p.field("NAME", rev.Name)
	p.field("NAMESPACE", rev.Namespace)
	if rev.Revision == 0 {
		return
	}
	p.field("STATUS", string(rev.Status))
	p.field("REVISION", strconv.Itoa(rev.Revision))
	p.field("UPDATED", timestamp(updated(rev)))
	p.field("SOURCE", sourceOf(rev))
	p.field("VERIFIED", rev.Source.Verified)
	p.field("OWNER", rev.Owner)
	p.field("DESCRIPTION", description(rev))
}

func (p *printer) states(statuses []wait.Status) {
	table(p, "OBJECT STATE MESSAGE", statuses, func(s wait.Status) []string { return []string{s.Ref.String(), string(s.State), s.Message} })
}

// statuses writes the state of each object, and under the table the causes for those that are not ready.
func (p *printer) statuses(statuses []wait.Status) {
	p.states(statuses)
	for _, s := range statuses {
		for _, c := range s.Causes {
			p.raw("\n")
			p.line("%s: %s", s.Ref, oneLine(c.Reason))
			p.field("  pod", c.Pod)
			p.field("  container", c.Container)
			p.field("  message", c.Message)
			for _, event := range c.Events {
				p.field("  event", event)
			}
			for _, line := range c.Log {
				p.field("  log", line)
			}
		}
	}
}

func updated(rev release.Summary) time.Time {
	if rev.Finished.IsZero() {
		return rev.Started
	}
	return rev.Finished
}

func sourceOf(rev release.Summary) string {
	return strings.Trim(rev.Source.Name+"-"+rev.Source.Version, "-")
}

func description(rev release.Summary) string {
	if rev.RolledBackTo > 0 {
		return cmp.Or(rev.Description, fmt.Sprint("Rollback to ", rev.RolledBackTo))
	}
	return rev.Description
}
