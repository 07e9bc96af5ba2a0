"""The stand-in's REST operations. A method is named for its id in GitHub's description."""

import time

from joserfc import jwt
from joserfc.errors import JoseError

from tests.support.github_repository import NAME, Pull, Repository, account, stamp

APP_ID, INSTALLATION = 4242, 77
EVERYTHING = {
    **dict.fromkeys(("contents", "pull_requests", "workflows"), "write"),
    **dict.fromkeys(("checks", "statuses", "actions", "issues"), "read"),
}


class Answer(Exception):
    """Any reply but the operation's success."""

    def __init__(self, status, message="", headers=None, **more):
        self.status, self.headers, self.body = status, headers or {}, {"message": message, **more}


class Api(Repository):
    def __init__(self, bare, token):
        super().__init__(bare)
        self.url = ""
        self.tokens = {token: EVERYTHING}
        self.app_key, self.granted, self.minted = None, dict(EVERYTHING), []
        self.may_push, self.token_seconds = True, 3600

    def require(self, call, permission, level="read"):
        if call.token not in self.tokens:
            raise Answer(401, "Bad credentials")
        if permission and self.tokens[call.token].get(permission) not in (level, "write"):
            raise Answer(403, "Resource not accessible by integration")

    def _as_app(self, call):
        try:
            claims = jwt.decode(call.token, self.app_key, ["RS256"]).claims
        except (JoseError, ValueError):
            raise Answer(401, "A JSON web token could not be decoded") from None
        assert claims["iss"] == str(APP_ID)
        assert claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600

    def apps_get_repo_installation(self, call):
        self._as_app(call)
        return {"id": INSTALLATION, "permissions": self.granted}

    def apps_create_installation_access_token(self, call):
        self._as_app(call)
        assert call.path["installation_id"] == str(INSTALLATION)
        if not set(wanted := call.body["permissions"]) <= set(self.granted):
            raise Answer(422, "The permissions requested are not granted", documentation_url="")
        self.minted.append(call.body)
        self.tokens[token := f"ghs_minted{next(self.ids)}"] = wanted
        return {"token": token, "expires_at": stamp(time.time() + self.token_seconds)}

    def repos_get(self, call):
        self.require(call, None)
        push = self.may_push and not call.token.startswith("ghs_")
        return {
            "full_name": NAME,
            "default_branch": "main",
            "permissions": {"admin": push, "push": push, "pull": True},
            "allow_merge_commit": "merge" in self.methods,
            "allow_squash_merge": "squash" in self.methods,
        }

    def repos_get_collaborator_permission_level(self, call):
        self.require(call, None)
        return {"permission": self.roles.get(call.path["username"], "none")}

    def _pull(self, call, level="read"):
        self.require(call, "pull_requests", level)
        number = int(call.path.get("pull_number") or call.path["issue_number"])
        return self.refreshed(next(it for it in self.pulls if it.number == number))

    def _listed(self, pull):
        return {
            "number": pull.number,
            "html_url": f"{self.url}/{NAME}/pull/{pull.number}",
            "state": pull.state,
            "draft": pull.draft,
            "head": {"ref": pull.branch, "sha": pull.head},
            "base": {"ref": pull.base, "sha": self.head(pull.base)},
            "merged_at": pull.merged and stamp(1e9),
            "merge_commit_sha": pull.merged or "0" * 40,  # a trial merge's, which is no branch's
        }

    def _whole(self, pull):
        return self._listed(pull) | {
            "merged_by": pull.merged_by and account(pull.merged_by),
            "mergeable_state": self.mergeable_state(pull) if pull.state == "open" else "unknown",
        }

    def pulls_list(self, call):
        self.require(call, "pull_requests")
        return [
            self._listed(self.refreshed(it))
            for it in reversed(self.pulls)
            if call.query["head"] == f"acme:{it.branch}"
            and call.query["state"] in ("all", it.state)
        ]

    def pulls_create(self, call):
        self.require(call, "pull_requests", "write")
        asked, fault = call.body, None
        if any((it.branch, it.state) == (asked["head"], "open") for it in self.pulls):
            fault = f"A pull request already exists for acme:{asked['head']}."
        elif len(asked["body"]) > 65_536 or len(asked["title"]) > 256:
            fault = "It is too long."
        elif not self.head(asked["head"]):
            fault = "The head is invalid."
        if fault:
            errors = [{"code": "custom", "message": fault}]
            raise Answer(422, "Validation Failed", errors=errors)
        words = asked["title"], asked["body"]
        self.pulls.append(Pull(self.next_number(), asked["head"], asked["base"], *words))
        return self._whole(self.pull)

    def pulls_get(self, call):
        return self._whole(self._pull(call))

    def pulls_update(self, call):
        vars(pull := self._pull(call, "write")).update(call.body)
        return self._whole(pull)

    def pulls_merge(self, call):
        self.require(call, "contents", "write")
        pull, method = self._pull(call), call.body["merge_method"]
        if pull.state != "open" or self.mergeable_state(pull) == "dirty":
            raise Answer(405, "Pull Request is not mergeable")
        if call.body["sha"] != pull.head:
            raise Answer(409, "Head branch was modified. Review and try the merge again.")
        if method not in self.methods:
            raise Answer(405, "That way of merging is not allowed on this repository.")
        self.merges.append(pull.head)
        self.merge("treadle", method, pull)
        return {"sha": pull.merged, "merged": True}

    def pulls_list_reviews(self, call):
        return self._pull(call).reviews

    def pulls_list_review_comments(self, call):
        return self._pull(call).line_comments

    def issues_list_comments(self, call):
        return self._pull(call).comments

    def checks_list_for_ref(self, call):
        self.require(call, "checks")
        return {"check_runs": self.checks_of(call.path["ref"])}

    def checks_get(self, call):
        self.require(call, "checks")
        return next(it for it in self.check_runs if it["id"] == int(call.path["check_run_id"]))

    def checks_list_annotations(self, call):
        self.require(call, "checks")
        notes = self.logs[int(call.path["check_run_id"])][1]
        return [{"path": path, "start_line": line, "message": text} for path, line, text in notes]

    def actions_download_job_logs_for_workflow_run(self, call):
        self.require(call, "actions")
        raise Answer(302, headers={"Location": f"{self.url}/logs/{call.path['job_id']}"})

    def repos_get_combined_status_for_ref(self, call):
        self.require(call, "statuses")
        latest = {it["context"]: it for commit, it in self.statuses if commit == call.path["ref"]}
        return {"statuses": list(latest.values())}

    def issues_list_for_repo(self, call):
        self.require(call, "issues")
        return [
            {key: it[key] for key in ("number", "title", "body")}
            | {"html_url": f"{self.url}/{NAME}/issues/{it['number']}"}
            for it in reversed(self.issues)
            if any(e["label"]["name"].lower() == call.query["labels"].lower() for e in it["events"])
        ]

    def issues_list_events(self, call):
        self.require(call, "issues")
        number = int(call.path["issue_number"])
        return next(it["events"] for it in self.issues if it["number"] == number)
