"""Submissions: which runs score the same predictions."""

from sqlalchemy import ColumnElement, delete, exists, insert, or_, select
from sqlalchemy.orm import Session

from tilescore.service.tables import Run, Submission


def add(session: Session, reencoding: Run | None = None) -> int:
    """The id of a new submission: of new predictions, or of a run's under another encoding."""
    original_id = original_of(session, reencoding) if reencoding else None
    added = insert(Submission).values(original_id=original_id).returning(Submission.id)
    return session.execute(added).scalar_one()


def original_of(session: Session, run: Run) -> int:
    """The id of the submission that sent the run's predictions."""
    original = select(Submission.original_id).where(Submission.id == run.submission_id)
    return session.scalar(original) or run.submission_id


def has_predictions_of(session: Session, run: Run) -> ColumnElement[bool]:
    """The condition that a run scores this one's predictions, under any encoding."""
    original_id = original_of(session, run)
    reencodings = select(Submission.id).where(Submission.original_id == original_id)
    return or_(Run.submission_id == original_id, Run.submission_id.in_(reencodings))


def forget_if_unused(session: Session, submission_id: int) -> None:
    """Delete a submission whose last run has gone."""
    unused = ~exists().where(Run.submission_id == submission_id)
    session.connection().execute(delete(Submission).where(Submission.id == submission_id, unused))
