package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/terminal"
)

// Where standard error is not a terminal, progress is a line at least every
// slowestLine, and when the news changes, but no more often than fastestLine.
const (
	fastestLine = 2 * time.Second
	slowestLine = 30 * time.Second
)

// A progress prints results to standard output and all else to standard error,
// where a terminal also gets a bar. It is safe for concurrent use.
type progress struct {
	mu          sync.Mutex
	out, errOut io.Writer
	bar         *progressbar.ProgressBar
	// sharesScreen says that results would land on the bar.
	sharesScreen bool
	// onWriteErr, if set, is called once a result cannot be printed.
	onWriteErr func()

	total, done int
	byState     map[job.State]int
	cut         int
	writeErr    error
	began       time.Time
	lastLine    time.Time
	lastNews    string
}

func isTerminal(stream io.Writer) bool {
	file, ok := terminal.Raw(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func newProgress(out, errOut io.Writer, total int) *progress {
	p := &progress{out: out, errOut: errOut, total: total, byState: map[job.State]int{}, began: time.Now()}
	if isTerminal(errOut) && total > 0 {
		p.sharesScreen = isTerminal(out)
		p.bar = progressbar.NewOptions(total,
			progressbar.OptionSetWriter(terminal.Raw(errOut)), progressbar.OptionSetWidth(12), progressbar.OptionShowCount(),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	return p
}

// result prints a finished job.
func (p *progress) result(r job.Result) {
	line := append(r.JSON(), '\n')
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sharesScreen {
		p.clear()
	}
	p.done++
	p.byState[r.State]++
	if r.Truncated {
		p.noteCut(r.ID)
	}
	_, err := p.out.Write(line)
	if err != nil && p.writeErr == nil {
		p.writeErr = fmt.Errorf("printing results: %w", err)
		if p.onWriteErr != nil {
			p.onWriteErr()
		}
	}
}

// noteCut says that a result holds only a part of its reply. The caller holds the mutex.
func (p *progress) noteCut(id string) {
	p.cut++
	if p.cut <= maxMistakes {
		p.clear()
		fmt.Fprintf(p.errOut, "job %q: the reply is cut short (body_truncated): it was over %d MiB, or could not be read or stored whole\n", id, job.MaxBody>>20)
	}
}

// advance counts jobs that have no result to print.
func (p *progress) advance(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += n
}

// show says how far the work has come. News is what it waits for, if anything,
// and detail whatever changes from moment to moment.
func (p *progress) show(news, detail string) {
	news = terminal.Line(news) // it may be a server's, and the bar is drawn on the raw stream
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		p.bar.Describe(fitLine(terminal.Raw(p.errOut), news, detail, p.total))
		_ = p.bar.Set(min(p.done, p.total)) // a terminal that has gone away is no reason to stop
		return
	}
	quiet := time.Since(p.lastLine)
	if time.Since(p.began) >= slowestLine && quiet >= slowestLine || news != p.lastNews && news != "" && quiet >= fastestLine {
		p.lastLine = time.Now()
		p.lastNews = news
		fmt.Fprintf(p.errOut, "%d/%d %s%s\n", p.done, p.total, news, detail)
	}
}

// fitLine cuts news to what is left of the terminal's line beside the bar, since
// a line that wraps cannot be redrawn.
func fitLine(screen io.Writer, news, detail string, total int) string {
	width := 80
	if file, ok := screen.(*os.File); ok {
		columns, _, err := term.GetSize(int(file.Fd()))
		if err == nil && columns > 0 {
			width = columns
		}
	}
	room := max(0, width-len(fmt.Sprintf("100%% |123456789012| (%d/%d)    ", total, total)))
	if len(news+detail) > room {
		news = strings.Replace(news, "the limit of ", "", 1)
	}
	if len(detail) > room {
		detail = ""
	}
	runes := []rune(news)
	return string(runes[:min(len(runes), room-len(detail))]) + detail
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

// Write prints one line to standard error without breaking into the bar. A line
// break within it is an API's or a job's, and is escaped.
func (p *progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	if _, err := fmt.Fprintln(p.errOut, terminal.Line(strings.TrimSuffix(string(text), "\n"))); err != nil {
		return 0, err
	}
	return len(text), nil
}

// finish prints the totals, and returns an error unless every job succeeded.
func (p *progress) finish() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	p.bar = nil
	summary := fmt.Sprintf("%d of %s succeeded in %s", p.byState[job.Succeeded], count(p.total, "job"), roughly(time.Since(p.began)))
	for _, state := range []job.State{job.Dead, job.Cancelled} {
		n := p.byState[state]
		if n > 0 {
			summary += fmt.Sprintf(", %d %s", n, state)
		}
	}
	if p.cut > 0 {
		summary += fmt.Sprintf(", %d with the reply cut short", p.cut)
	}
	switch {
	case errors.Is(p.writeErr, errNotRead):
		return &exitError{exitInterrupted, fmt.Errorf("%w; run the same command again for all of them", p.writeErr)}
	case p.writeErr != nil:
		return p.writeErr
	case p.done < p.total:
		return &exitError{exitInterrupted, fmt.Errorf("%s, %d unfinished; run the same command again to go on", summary, p.total-p.done)}
	case p.byState[job.Succeeded] < p.total:
		return &exitError{exitFailed, fmt.Errorf("%s", summary)}
	}
	_, err := fmt.Fprintln(p.errOut, summary)
	return err
}

// roughly gives a length of time to two units: "4.2s", "12m30s", "3d4h".
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	d = max(d, 0)
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}
