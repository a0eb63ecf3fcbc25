"""Other ways to say a diagnosis, word by word. The groups are model-written, and name no code."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable

# Words of one group replace each other. Those after a `>` only replace the ones before it.
_GROUPS = """
fracture, fractured > broken, cracked, fx
dislocation, dislocated > out of joint
sprain, sprained > twisted
rupture, ruptured, tear > torn, burst
perforation, perforated > hole in, punctured
laceration > cut, gash
contusion > bruise, bruised
abrasion > scrape, graze
injury > trauma, injured, hurt
hemorrhage, bleeding > bleed, haemorrhage, blood from
thrombosis, thrombus > blood clot, clot
embolism > embolus, blood clot
calculus > stone, stones, calculi
obstruction, occlusion > blockage, blocked, obstructed
stenosis, stricture > narrowing, narrowed
hypertrophy, enlargement, enlarged > large
edema, swelling > swollen, oedema
effusion > fluid in, fluid around
pain > ache, aching, painful, hurts, discomfort
inflammation > inflamed
infection > infected
ulcer > ulceration, sore
elevated, high, increased > raised, elevation
low, decreased > reduced
deficiency > low, lack of, deficient
insufficiency > failure
regurgitation > leaky, insufficiency
prolapse > prolapsed, dropped, fallen
displacement > herniated, slipped, displaced
degeneration > degenerative
disease, disorder > condition, problem, diseases, disorders
malignant neoplasm > cancer, carcinoma, malignancy, malignant tumor, adenocarcinoma, cancer
carcinoma > adenocarcinoma, squamous cell carcinoma, cancer
benign neoplasm > benign tumor, noncancerous growth
neoplasm, tumor > tumour, growth
metastasis > metastases, metastatic cancer to, cancer spread to
mass, lump > nodule
anomaly, malformation > defect, abnormality, birth defect
congenital > present at birth
hereditary, familial > inherited, genetic, autosomal dominant, autosomal recessive
absence > missing, absent
acquired absence > removed, removal, status post removal
presence of > status post, has
personal history > history, past, previous, hx
difficulty > trouble, problems, difficult
excessive > heavy, too much
poisoning > overdose, toxicity
dependence > addiction
allergy > allergic, hypersensitivity
dermatitis > eczema, rash
pruritus > itching, itchy
paralysis, palsy > paralyzed
spasm, cramp > cramps, spasms
osteoarthritis > degenerative joint disease, degenerative arthritis, arthritis
diabetes mellitus > diabetes
type 1 > type I
type 2 > type II
acute > sudden
chronic > long-term
recurrent > repeated, frequent
bilateral > both
newborn, neonatal > baby, neonate
childhood, juvenile > pediatric, child
puerperal, postpartum > after childbirth
menstruation, menses > periods, period
kidney, renal > kidneys
liver, hepatic
heart, cardiac
lung, pulmonary > lungs
stomach, gastric
intestine, intestinal, bowel > gut, intestines
colon, large intestine > colonic, large bowel
rectum, rectal
anus, anal
esophagus, esophageal > oesophagus, food pipe
duodenum, duodenal
pancreas, pancreatic
spleen, splenic
gallbladder > gall bladder
bile duct, biliary
brain, cerebral
skin, cutaneous
eye, ocular > eyes
ear > ears
nose, nasal
mouth, oral
tooth, teeth, dental
gum, gingiva, gingival > gums
tongue, lingual
pharynx, throat > pharyngeal
larynx, laryngeal > voice box
trachea, tracheal > windpipe
chest, thorax
abdomen, abdominal > belly, tummy
pelvis, pelvic
uterus, uterine > womb
cervix uteri, cervix > uterine cervix
ovary, ovarian
vagina, vaginal
vulva, vulvar
testis, testicle, testicular
penis, penile
prostate, prostatic
bladder > urinary bladder
ureter, ureteral
urethra, urethral
artery, arterial > arteries
vein, venous > veins
aorta, aortic
retina, retinal
cornea, corneal
muscle, muscular > muscles
spine, spinal, vertebral > backbone
vertebra > vertebrae, spine
lumbar > lower back, low back
intervertebral disc > disc, disk
clavicle > collarbone, collar bone
scapula > shoulder blade
sternum > breastbone
patella > kneecap
femur > thigh bone, femoral
tibia > shin bone, tibial
humerus > upper arm bone, humeral
calcaneus > heel bone, heel
coccyx > tailbone
mandible > jaw, lower jaw
axilla > armpit
inguinal > groin
umbilicus, umbilical > navel, belly button
tympanic membrane > eardrum, ear drum
lymph node, lymph nodes > lymph glands, glands
lower limb, lower extremity > leg, legs
upper limb, upper extremity > arm
foot > feet
feces > stool
influenza > flu
urine > pee
blood glucose > blood sugar
hyperglycemia > high blood sugar
hypoglycemia > low blood sugar
numbness > numb
dizziness > dizzy
fatigue, tiredness > tired
sleep > sleeping
leukocytes > white blood cells, white cell count
"""
_SENTENCES = """{}|the {}|my {}|I have {}|I have had {} for years|I think I have {}|patient has {}
patient with {}|diagnosed with {}|presents with {}|complains of {}|suffers from {}
being treated for {}|{} for two weeks|{} since last year|{} is getting worse|likely {}|dx: {}
she has {}|his {} is back"""


def in_a_sentence(term: str, rng: random.Random) -> str:
    """Without these, every text with small words in it would be an off-topic one."""
    return rng.choice(re.split(r"[|\n]", _SENTENCES)).format(term)


class Rewording:
    """Swaps one word or phrase of a term for another that means the same."""

    def __init__(self, more: Iterable[tuple[str, str]] = ()) -> None:
        """`more` adds pairs of a phrase and what may replace it."""
        self._others: dict[str, list[str]] = defaultdict(list)
        for line in _GROUPS.strip().splitlines():
            formal, _, loose = (part.split(", ") for part in line.partition(" > "))
            for word in formal:
                self._others[word] += [other for other in formal + loose if other not in ("", word)]
        for phrase, other in more:
            self._others[phrase.lower()].append(other)

    def __call__(self, term: str, rng: random.Random) -> str:
        words = re.findall(r"[^\s,]+", term)
        places = [
            (start, end)
            for start in range(len(words))
            for end in range(start + 1, min(start + 5, len(words)) + 1)
            if " ".join(words[start:end]).lower() in self._others
        ]
        if not places:
            return term
        start, end = rng.choice(places)
        words[start:end] = [rng.choice(self._others[" ".join(words[start:end]).lower()])]
        return " ".join(words)
