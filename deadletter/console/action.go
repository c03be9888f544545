package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/mulligan/mulligan/deadletter"
)

const (
	maxNote = 1000 // as deadletter.Request.Note

	// jobWait spares a quick job its progress bar.
	jobWait = 300 * time.Millisecond
)

// preview plans an action on what the form's filter chooses, or on its ticked
// letters.
func (c *Console) preview(v *visit, action string) error {
	form := v.r.PostForm
	q := queryOf(form)
	j := &job{Query: q, Back: q.With(), Request: deadletter.Request{Action: deadletter.Action(action)}}
	switch form.Get("scope") {
	case "filter":
	case "ticked", "letter":
		if j.Query = queryOf(url.Values{"at": form["tick"], "state": form["state"]}); j.Query["at"] == nil {
			return refuse(http.StatusBadRequest, "no letter is selected")
		}
		if form.Get("scope") == "letter" {
			j.Back = query{}.With("letter", j.Query.Get("at"))
		}
	default:
		return refuse(http.StatusBadRequest, "the form does not say which letters it means")
	}
	var err error
	if j.Request.Filter, err = j.Query.filter(c.cfg.Topic); err != nil {
		return problem{http.StatusBadRequest, err}
	}
	return c.plan(v, j)
}

// permit returns who may do all that req does.
func (c *Console) permit(r *http.Request, req *deadletter.Request) (who string, err error) {
	if who, err = c.authorize(r, Permission(req.Action)); err == nil && req.To != "" {
		_, err = c.authorize(r, Divert)
	}
	return who, err
}

func (c *Console) plan(v *visit, j *job) error {
	req := j.Request
	if _, err := c.permit(v.r, &req); err != nil {
		return err
	}
	if err := c.jobs.plan(c.ctx, j, func(ctx context.Context, progress deadletter.Progress) (_ *deadletter.Plan, err error) {
		if req.Filter, err = c.resolve(ctx, req.Filter, j.only, progress); err != nil {
			return nil, err
		}
		return c.cfg.Topic.Plan(ctx, req, progress)
	}); err != nil {
		return err
	}
	v.redirect("?action=" + j.ID)
	return nil
}

// steer takes a job on from its page.
func (c *Console) steer(v *visit, do string) error {
	form := v.r.PostForm
	j := c.jobs.view(withID(form.Get("action")))
	switch {
	case j.ID == "":
		return errNoJob
	case do == "undo":
		if !j.Undoable() {
			return refuse(http.StatusConflict, "this action has nothing to undo; restore letters from the list of those dismissed")
		}
		undo := deadletter.Request{Action: deadletter.Restore, Filter: deadletter.Filter{At: j.Plan.Places()}}
		return c.plan(v, &job{Request: undo, Back: j.Back, only: j.dismissed})
	case do == "revise" || do == "run" && j.By == "" && form.Has("limit"):
		req, err := revise(j.Request, form)
		if err != nil {
			return problem{http.StatusBadRequest, err}
		}
		// Options that were typed and not previewed are neither run nor passed over.
		if was := j.Request; do == "revise" || req.To != was.To || req.Limit != was.Limit || req.Rate != was.Rate || req.Force != was.Force || req.Close != was.Close {
			return c.plan(v, &job{Request: req, Query: j.Query, Back: j.Back, only: j.only})
		}
	}
	who, err := c.permit(v.r, &j.Request)
	if err != nil {
		return err
	}
	log := c.cfg.Logger.With("action", j.Request.Action, "topic", c.cfg.Topic.Config().Topic, "by", who)
	switch note := strings.TrimSpace(form.Get("note")); {
	case do == "cancel":
		if c.jobs.stop(j.ID); isRunning(&j) {
			log.Info("console: action cancelled")
		} else if j.By == "" {
			v.redirect(j.Back)
			return nil
		}
	case len(note) > maxNote:
		return refuse(http.StatusBadRequest, "the note has %d bytes, and may have %d", len(note), maxNote)
	default:
		if err := c.jobs.run(c.ctx, j.ID, who, note, func(ctx context.Context, plan *deadletter.Plan, progress deadletter.Progress) (outcome, error) {
			o, err := c.carryOut(ctx, plan, who, progress)
			c.expire()
			log.Info("console: action ended", "done", o.Result.Done, "skipped", o.Result.Skipped, "failed", o.Result.Failed, "held_back", o.Result.HeldBack, "unsure", o.Result.Unsure,
				"delivery_unconfirmed", o.Result.DeliveryUnconfirmed, "error", err)
			return o, err
		}); err != nil {
			return err
		}
	}
	v.redirect("?action=" + j.ID)
	return nil
}

// revise reads the options of a preview. The plan checks their ranges.
func revise(req deadletter.Request, form url.Values) (_ deadletter.Request, err error) {
	field := func(name string) string { return strings.TrimSpace(form.Get(name)) }
	req.To, req.Note, req.Force = field("to"), field("note"), field("force") == "yes"
	req.Close = field("close") == "yes"
	if req.Limit, err = strconv.Atoi(cmp.Or(field("limit"), "0")); err != nil || req.Limit == 0 && field("limit") != "" {
		return req, errors.New("the limit must be a whole number above 0, or empty for all")
	}
	if req.Rate, err = strconv.ParseFloat(cmp.Or(field("rate"), "0"), 64); err != nil || req.Rate == 0 && field("rate") != "" {
		return req, errors.New("the rate must be a number above 0, or empty for no limit")
	}
	return req, nil
}

type jobPage struct {
	job
	Cause string // the pattern of the cause that it is about
}

func (c *Console) showJob(v *visit, id string) error {
	if j := c.jobs.view(withID(id)); j.ID != "" {
		select {
		case <-j.settled:
		case <-time.After(jobWait):
		}
	}
	j := jobPage{job: c.jobs.view(withID(id))}
	if j.ID == "" {
		return errNoJob
	}
	if causes := j.Request.Filter.Causes; causes != nil {
		name, _ := c.all.Name(causes[0])
		j.Cause = name.Pattern
	}
	page := frame{Title: title(string(j.Request.Action)), Tab: "action", Body: j}
	if j.Stage == planning || j.Stage == running {
		page.Poll = 300 * time.Millisecond
	}
	c.render(v, http.StatusOK, "action", page)
	return nil
}
