"""Works out each job's EXPECTED again, without Dask: job_answers.py [JOB...]

A job with no `reference` has a formula for its EXPECTED, and one that expects an error has no answer to compare.
"""

import sys

from harness import JOBS, load_job, row

if __name__ == "__main__":
    wrong = False
    for name in sys.argv[1:] or sorted(path.stem for path in JOBS.glob("*.py")):
        job = load_job(name)
        if "reference" in job:
            answer = job["reference"]()
            wrong |= answer != job["EXPECTED"]
            row(name, answer, "as expected" if answer == job["EXPECTED"] else f"EXPECTED is {job['EXPECTED']}")
    sys.exit(wrong)
